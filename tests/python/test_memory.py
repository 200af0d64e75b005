"""Strides, alignment, outputs that the caller supplies, and empty and huge tensors."""

import pytest
import torch

import preamp
from helpers import (
    DTYPES,
    FORMAT_NAMES,
    Guarded,
    activations,
    assert_quantizes,
    assert_same_bits,
    randn,
    restride,
    short,
)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((8, 1536), (2112, 1)),
        ((8, 1024), (1025, 1)),
        ((8, 1024), (1028, 1)),
        ((40, 96), (1, 40)),
        ((4, 2, 128), (768, 128, 1)),
        ((2, 3, 2, 3, 2, 3, 2, 32), (*(64 * 4**n for n in (3, 0, 6, 2, 5, 1, 4)), 2)),
    ],
    ids=short,
)
def test_strides_change_no_bit(device, dtype, shape, strides):
    x, residual = activations(2, *shape, device=device, dtype=dtype)
    weight = randn(shape[-1], device=device)
    options = {"rotate": 32, "quantize": "mxfp4"}
    expected = preamp.layer_norm(x, weight, residual=residual, **options)
    strided = preamp.layer_norm(restride(x, strides), restride(weight, (3,)), residual=residual, **options)
    assert_same_bits(strided, expected)
    out = restride(x * 0, strides)
    assert_same_bits(preamp.glu(x, restride(residual, strides), out=out), preamp.glu(x, residual))


@pytest.mark.parametrize("width", [200, 1024])
def test_a_transposed_view_has_the_bits_of_a_dense_one(device, norm, width):
    x, weight = activations(width, 72, device=device).t(), randn(width, device=device)
    assert_same_bits(norm(x, weight), norm(x.contiguous(), weight))


def test_broadcast_inputs(device):
    x, residual = randn(6, 1, device=device).expand(6, 64), randn(64, device=device).expand(6, 64)
    expected = preamp.rms_norm(x.contiguous(), residual=residual.contiguous())
    assert_same_bits(preamp.rms_norm(x, residual=residual), expected)


@pytest.mark.parametrize("name", ["fp8_1x128", "nvfp4"])
@pytest.mark.parametrize("moved", ["x", "weight", "bias", "residual", "out", "residual_out", "unquantized"])
def test_each_operand_one_element_into_its_buffer(device, name, moved):
    shape = (5, 1024)
    inputs = {key: randn(*shape, device=device) for key in ("x", "residual")}
    inputs |= {key: randn(shape[1], device=device) for key in ("weight", "bias")}
    expected = preamp.rms_norm(**inputs, quantize=name, unquantized=True)
    if moved in inputs:
        inputs[moved] = restride(inputs[moved], inputs[moved].stride(), offset=1)
    guarded = Guarded(device)
    outputs = {key: guarded.tensor(shape, torch.bfloat16, key == moved, 8) for key in ("residual_out", "unquantized")}
    outputs["out"] = guarded.quantized(shape, name, moved == "out", 16)
    q, total = preamp.rms_norm(**inputs, **outputs, quantize=name)
    assert q is outputs["out"]
    assert total is outputs["residual_out"]
    assert q.unquantized is outputs["unquantized"]
    assert_same_bits((q, total, q.unquantized), (*expected, expected[0].unquantized))
    guarded.assert_guards_intact()


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("shape", [(1, 1), (33, 4), (129, 769), (300, 1027), (3, 3584)], ids=short)
def test_neighbouring_memory_stays_untouched(device, dtype, shape):
    x = randn(*shape, device=device, dtype=dtype)
    guarded = Guarded(device)
    out, total = (guarded.tensor(shape, dtype, row_gap=gap) for gap in (0, -shape[1] % 8 + 8))
    assert_same_bits(preamp.rms_norm(x, residual=x, out=out, residual_out=total), preamp.rms_norm(x, residual=x))
    guarded.assert_guards_intact()


@pytest.mark.parametrize("name", [None, "fp8_tensor", "nvfp4", "mxfp4"])
def test_a_residual_in_place_is_updated_once(device, name):
    x, residual = activations(2, 300, 2880, device=device)
    expected = preamp.rms_norm(x, residual=residual, quantize=name)
    out = None if name else x
    assert_same_bits(preamp.rms_norm(x, residual=residual, residual_out=residual, quantize=name, out=out), expected)
    assert_same_bits(residual, expected[1])


def test_slices_of_one_buffer_may_be_read_and_written(device):
    packed = randn(7, 3, 4, 64, device=device)
    gate, up, out = packed.unbind(1)
    expected = preamp.glu(gate, up)
    assert_same_bits(preamp.glu(gate, up, out=out), expected)
    assert_same_bits(preamp.glu(gate, up, out=gate), expected)


def test_autograd_notices_an_overwritten_tensor(device):
    saved, parameter = randn(2, 8, device=device), randn(2, 8, device=device).requires_grad_()
    loss = (saved * parameter).sum()
    preamp.hadamard(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", FORMAT_NAMES)
@pytest.mark.parametrize("shape", [(0, 4096), (3, 0, 2520), (5, 0)], ids=short)
def test_empty_input(device, name, shape):
    x = torch.empty(shape, dtype=torch.bfloat16, device=device)
    q, total = preamp.layer_norm(x, residual=x, quantize=name, out=Guarded(device).quantized(shape, name))
    assert_quantizes(q, x)
    assert total.shape == q.dequantize().shape == preamp.rms_norm(x).shape == shape


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**16 + 1, 64), (2**20 + 1, 4096)], ids=short)
def test_the_last_row_of_a_huge_tensor(shape):
    x = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    q = preamp.rms_norm(x, quantize="mxfp8")
    last = preamp.rms_norm(x[-1:], quantize="mxfp8")
    assert_same_bits((q.data[-1:], q.scales[-len(last.scales) :]), (last.data, last.scales))
    assert_same_bits(q.dequantize(out=x)[-1:], last.dequantize(x.dtype))


@pytest.mark.gpu
def test_every_other_operation_past_2_to_the_32_elements():
    x = torch.randn(2**20 + 128, 4096, dtype=torch.bfloat16, device="cuda")
    for call in (
        lambda x: preamp.glu(x, x, rotate=32),
        preamp.hadamard,
        lambda x: preamp.layer_norm(x, residual=x, quantize="int8_row")[0].data,
        lambda x: preamp.quantize(x, "nvfp4", scale=0.01).data,
        lambda x: preamp.rms_norm(x.view(-1, 65536), quantize="fp8_row").data.view(x.shape),
        lambda x: torch.autograd.grad(preamp.glu(gate := x.detach().requires_grad_(), x), gate, x)[0],
        lambda x: torch.autograd.grad(preamp.layer_norm(leaf := x.detach().requires_grad_(), rotate=32), leaf, x)[0],
        lambda x: preamp.rms_norm(x, quantize="mxfp8", columnwise=True).columnwise.data.T,
        lambda x: preamp.unswizzle_scales(preamp.swizzle_scales(x.view(torch.uint8)), len(x), 8192),
    ):
        assert_same_bits(call(x)[-128:], call(x[-128:]))
    del x
    torch.cuda.empty_cache()


def test_past_2_to_the_32_elements_on_the_cpu():
    """Each row starts one element after the last, so only the result takes much memory."""
    x = randn(2**20 + 4096, device="cpu").unfold(0, 4096, 1)
    q, last = preamp.quantize(x, "mxfp4"), preamp.quantize(x[-1:], "mxfp4")
    assert_same_bits((q.data[-1:], q.scales[-len(last.scales) :]), (last.data, last.scales))
