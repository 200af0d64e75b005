"""A slice of the differential test. PREAMP_TEST_SEEDS=first:count runs others, of 50 cases each."""

import os
import random

import pytest
import torch

import preamp
from differential import CASES_PER_SEED, DENSE, Recipe, check_case, check_seed, draw_inputs

CHOSEN = os.environ.get("PREAMP_TEST_SEEDS")
FIRST, COUNT = map(int, (CHOSEN or "0:24").split(":"))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_the_guarantees_hold(seed, device):
    check_seed(seed, device, CASES_PER_SEED if CHOSEN else 4)


BF16, F32 = (torch.bfloat16, DENSE), (torch.float32, DENSE)
# Recipes with a geometry of their own, which few draws reach.
CORNERS = [
    ("layer_norm", 128, {"x": BF16, "weight": BF16, "bias": BF16}, "fp8_1x128"),
    ("rms_norm", 256, {"x": F32}, "fp8_1x128"),
    ("layer_norm", 12288, {"x": BF16, "weight": BF16, "bias": BF16}, "mxfp4"),
    ("rms_norm", 11008, {"x": BF16, "weight": BF16}, "fp8_row"),
    ("layer_norm", 3011, {"x": BF16, "weight": BF16, "bias": BF16}, "fp8_row"),
    ("layer_norm", 48829, {"x": F32, "residual": F32}, "int8_row"),
    ("glu", 217, {"gate": F32, "up": F32}, None),
    ("layer_norm", 15611, {"x": F32, "residual": F32}, None),
    ("quantize", 44928, {"x": BF16}, "int8_row"),
    ("glu", 65536, {"gate": BF16, "up": (torch.bfloat16, (1, 0, 1))}, "fp8_row"),
]


@pytest.mark.parametrize(("call", "width", "tensors", "format"), CORNERS, ids=[f"{c[0]}-{c[1]}" for c in CORNERS])
def test_corners(call, width, tensors, format, device):
    recipe = Recipe(call, width, tensors, {}, None, format and preamp.Format(format), {}, DENSE)
    for rows, special in ((3, True), (131, False)):
        check_case(recipe, draw_inputs(recipe, rows, random.Random(0).choice, device, special), 1, special)
