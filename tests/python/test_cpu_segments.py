"""The CPU takes a wide row in segments, which must not show."""

import pytest
import torch

import preamp
from helpers import FORMATS, activations, assert_quantizes, assert_same_bits, short

# Two whole segments, and one that ends within a block of every format.
WIDTH = 2 * 4096 + 138


@pytest.mark.parametrize("format", FORMATS, ids=short)
def test_each_segment_finds_its_scales(format):
    x = activations(5, WIDTH, device="cpu")
    q = preamp.quantize(x, format)
    assert_quantizes(q, x)
    assert_same_bits(q.dequantize(), q.dequantize(torch.float64).float())


def test_random_bits_follow_the_column():
    x = activations(3, WIDTH, device="cpu")
    assert_quantizes(preamp.quantize(x, "mxfp4", random_state=torch.tensor([7, 1])), x, random_state=[7, 1])


@pytest.mark.parametrize("magnitude", [1, 1e30])
def test_a_sum_that_replaces_its_term_is_added_once(norm, magnitude):
    x, residual = activations(2, 3, WIDTH, device="cpu") * magnitude
    total = x + residual
    assert_same_bits(norm(x, residual=residual, out=x, residual_out=residual), (norm(total), total))


@pytest.mark.parametrize("block", [32, 4096])
def test_signs_repeat_in_each_segment(block):
    x = activations(3, 3 * 4096, device="cpu")
    rotation = preamp.Hadamard(block, signs=torch.randn(block).sign())
    assert_same_bits(preamp.hadamard(x, rotation), preamp.hadamard(x.view(-1, block), rotation).view(x.shape))
