"""Rotations by a caller's own matrix."""

import gc
import weakref

import pytest
import torch

import preamp
from helpers import DTYPES, activations, assert_rounds_from, assert_same_bits, randn, restride, short


def orthogonal(order, device, dtype=torch.bfloat16):
    return torch.linalg.qr(torch.randn(order, order)).Q.contiguous().to(device, dtype)


def multiply_blocks(x, matrix):
    return (x.double().unflatten(-1, (-1, len(matrix))) @ matrix.double()).flatten(-2)


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("order", [16, 17, 32, 50, 64, 96, 128, 256])
def test_each_block_is_multiplied_on_the_right(device, dtype, order):
    x, matrix = activations(37, 11 * order, device=device, dtype=dtype), orthogonal(order, device, dtype)
    assert_rounds_from(preamp.hadamard(x, matrix), multiply_blocks(x, matrix))
    assert_rounds_from(preamp.hadamard(x, matrix, inverse=True), multiply_blocks(x, matrix.T))


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("matrix_dtype", [*DTYPES, torch.float64], ids=short)
def test_the_matrix_keeps_its_own_digits(device, dtype, matrix_dtype):
    x, matrix = activations(9, 640, device=device, dtype=dtype), orthogonal(32, device, matrix_dtype)
    assert_rounds_from(preamp.hadamard(x, matrix), multiply_blocks(x, matrix))


@pytest.mark.parametrize("order", [32, 128])
def test_strides_and_rows_change_no_bit(device, order):
    x, matrix = activations(600, 1024, device=device), orthogonal(order, device)
    expected = preamp.hadamard(x, matrix)[:3]
    for strides, offset in [((order, 1), 0), ((1, order), 0), ((order + 1, 1), 1), ((2 * order, 2), 0)]:
        assert_same_bits(preamp.hadamard(x[:3], restride(matrix, strides, offset)), expected)


@pytest.mark.parametrize(
    ("width", "order", "format"), [(4096, 32, "mxfp4"), (2880, 16, "nvfp4"), (53248, 128, "mxfp8")]
)
def test_it_fuses(device, width, order, format):
    x, matrix = activations(5, width, device=device), orthogonal(order, device)
    q = preamp.rms_norm(x, rotate=matrix, quantize=format)
    assert q.rotation is matrix
    assert_same_bits(q, preamp.quantize(preamp.hadamard(preamp.rms_norm(x), matrix), format))


def test_it_is_read_on_every_call_and_not_kept(device):
    x, matrix = randn(4, 64, device=device), orthogonal(32, device)
    before = preamp.hadamard(x, matrix)
    assert_same_bits(preamp.hadamard(x, matrix.neg_()), -before)
    alive = weakref.ref(matrix)
    del matrix
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("inverse", [False, True])
def test_gradients(device, inverse):
    leaves = randn(2, 32, device=device, dtype=torch.float64), orthogonal(16, device, torch.float64)
    leaves = [leaf.requires_grad_() for leaf in leaves]
    assert torch.autograd.gradcheck(lambda *both: preamp.hadamard(*both, inverse=inverse), leaves, fast_mode=True)


def test_gradients_behind_a_norm(device):
    x, residual = randn(2, 3, 32, device=device, dtype=torch.float64)
    leaves = [leaf.requires_grad_() for leaf in (x, residual, orthogonal(16, device, torch.float64))]
    assert torch.autograd.gradcheck(lambda x, r, m: preamp.rms_norm(x, residual=r, rotate=m), leaves, fast_mode=True)
    with pytest.raises(RuntimeError, match="rotation requires a gradient, but quantizing has none"):
        preamp.quantize(x.detach(), "mxfp8", rotate=leaves[2])
