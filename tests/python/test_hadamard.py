import pytest
import torch

import preamp
import reference
from helpers import DTYPES, activations, assert_rounds_from, assert_same_bits, randn, short

pytestmark = [
    pytest.mark.parametrize("dtype", DTYPES, ids=short),
    pytest.mark.parametrize("block", [2**n for n in range(9)]),
]


def test_the_identity_gives_the_sylvester_matrix(device, dtype, block):
    matrix = preamp.hadamard(torch.eye(block, dtype=dtype, device=device), preamp.Hadamard(gain=1))
    assert torch.equal(matrix.cpu().double(), reference.sylvester(block))


def test_blocks_of_a_row(device, dtype, block):
    x = activations(300, 11 * block, device=device, dtype=dtype)
    assert_rounds_from(preamp.hadamard(x, block), reference.hadamard(x, block))


def test_signs_gain_and_inverse(device, dtype, block):
    x = randn(5, 1280, device=device, dtype=dtype)
    signs = torch.randint(2, (block,), device=device) * 2 - 1
    rotation = preamp.Hadamard(block, signs=signs, gain=0.3)
    assert_rounds_from(preamp.hadamard(x, rotation), reference.hadamard(x, block, signs, 0.3))
    undone = reference.hadamard(x, block, gain=1 / (0.3 * block)) * signs.repeat(1280 // block)
    assert_rounds_from(preamp.hadamard(x, rotation, inverse=True), undone)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_nan_and_inf_stay_in_their_block(device, dtype, block, poison):
    x = randn(300, 11 * block, device=device, dtype=dtype)
    clean = preamp.hadamard(x, block)
    x[torch.arange(300), torch.randint(11 * block, (300,))] = poison
    y = preamp.hadamard(x, block)
    spoiled = ~x.isfinite().unflatten(1, (11, block)).all(-1).repeat_interleave(block, 1)
    assert (y[spoiled].abs().nan_to_num(-1, 1) == (1 if poison == torch.inf else -1)).all()
    assert_same_bits(y[~spoiled], clean[~spoiled])


def test_huge_values_overflow_no_partial_sum(device, dtype, block):
    x = (torch.finfo(dtype).max * (torch.rand(300, 11 * block) * 2 - 1)).to(device, dtype)
    assert not preamp.hadamard(x, block).isnan().any()
    mean = preamp.hadamard(x, preamp.Hadamard(block, gain=1 / block))
    assert_rounds_from(mean, reference.hadamard(x, block, gain=1 / block))
