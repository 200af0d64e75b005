"""A slice of the differential test. PREAMP_TEST_SEEDS=first:count runs others, of 20 cases each."""

import os

import pytest

from differential import CASES_PER_SEED, check_seed

CHOSEN = os.environ.get("PREAMP_TEST_SEEDS")
FIRST, COUNT = map(int, (CHOSEN or "0:48").split(":"))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_the_guarantees_hold(seed, device):
    check_seed(seed, device, CASES_PER_SEED if CHOSEN else 4)
