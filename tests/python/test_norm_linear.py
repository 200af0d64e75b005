"""NormLinear against float64 PyTorch, with and without the roundings of its recipe."""

import pytest
import torch
from torch.nn import functional

import preamp
from helpers import assert_same_bits, randn
from preamp.nn import NormLinear

# The error of a product of two operands, relative to its norm.
NOISE = {"fp8_tensor": 0.08, "fp8_1x128": 0.05, "mxfp8": 0.05, "mxfp4": 0.25, "nvfp4": 0.22}


def layer_and_inputs(device, rows=(3, 50), **options):
    layer = NormLinear(256, 128, bias=True, device=device, **options)
    with torch.no_grad():
        for parameter in (layer.norm_weight, layer.norm_bias):
            if parameter is not None:
                parameter += torch.randn_like(parameter) / 4
    return layer, [randn(*rows, 256, device=device).requires_grad_() for _ in range(2)]


def results_and_gradients(run, tensors):
    y, total = run()
    torch.manual_seed(1)
    grads = [
        randn(*result.shape, device=result.device).to(result.dtype) / scale for result, scale in ((y, 1), (total, 8))
    ]
    return y.detach(), total.detach(), *torch.autograd.grad((y, total), tensors, grads)


@pytest.mark.parametrize("format", NOISE)
@pytest.mark.parametrize(
    ("norm", "rotate"), [("rms_norm", None), ("layer_norm", preamp.Hadamard(4, signs=[1, -1, 1, 1]))]
)
def test_results_and_gradients_are_within_the_formats_noise(format, norm, rotate, device):
    layer, (x, residual) = layer_and_inputs(device, format=format, norm=norm, rotate=rotate)

    def exactly():
        total = x.double() + residual
        affine = [parameter.double() for parameter in (layer.norm_weight, layer.norm_bias) if parameter is not None]
        normalized = getattr(functional, norm)(total, (256,), *affine, eps=1e-6)
        return functional.linear(normalized, layer.weight.double(), layer.bias.double()), total

    tensors = (x, residual, *layer.parameters())
    actual = results_and_gradients(lambda: layer(x, residual), tensors)
    for ours, exact in zip(actual, results_and_gradients(exactly, tensors), strict=True):
        assert (ours - exact).norm() < NOISE[format] * exact.norm()
    with torch.no_grad():
        assert_same_bits(layer(x, residual), actual[:2])


def test_each_gemm_takes_operands_that_were_quantized_along_its_sum(device):
    def rounded(tensor):
        return preamp.quantize(tensor.detach(), "mxfp8").dequantize().double()

    layer = NormLinear(256, 128, format="mxfp8", device=device)
    x, grad = torch.randn(96, 256, device=device, requires_grad=True), torch.randn(96, 128, device=device)
    y = layer(x)
    y.backward(grad)
    normalized = preamp.rms_norm(x)
    (x_grad,) = torch.autograd.grad(normalized, x, (rounded(grad) @ rounded(layer.weight.T).T).float())
    torch.testing.assert_close(y, (rounded(normalized) @ rounded(layer.weight).T).float())
    torch.testing.assert_close(layer.weight.grad, (rounded(grad.T) @ rounded(normalized.T).T).float())
    torch.testing.assert_close(x.grad, x_grad)


@pytest.mark.parametrize("format", ["fp8_tensor", "fp8_1x128"])
def test_it_compiles_whole(format, device):
    torch.compiler.reset()
    layer, _ = layer_and_inputs(device, format=format, rotate=32)
    compiled = torch.compile(
        layer, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for rows in (128, 130):
        inputs = [randn(rows, 256, device=device).requires_grad_() for _ in range(2)]
        tensors = (*inputs, *layer.parameters())
        actual, expected = (
            results_and_gradients(lambda run=run, inputs=inputs: run(*inputs), tensors) for run in (compiled, layer)
        )
        torch.testing.assert_close(actual, expected)


def test_autocast_sets_the_results_dtype_and_a_frozen_weight_gets_no_gradient(device):
    layer = NormLinear(64, 32, device=device)
    layer.weight.requires_grad_(False)
    x = torch.randn(5, 64, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, layer.weight.grad) == (torch.bfloat16, torch.float32, None)
    assert layer.norm_weight.grad.abs().sum() > 0


def test_no_rows_give_gradients_of_zero(device):
    layer = NormLinear(64, 32, device=device)
    layer(torch.empty(0, 64, device=device)).sum().backward()
    assert not any(parameter.grad.any() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("format must be one of", {"format": "fp8_row"}),
        ("norm must be one of", {"norm": "batch_norm"}),
        ("divides the width, 64", {"rotate": 128}),
        ("no gain", {"rotate": preamp.Hadamard(32, gain=1.0)}),
    ],
)
def test_bad_options_are_refused(message, options):
    with pytest.raises(ValueError, match=message):
        NormLinear(64, 32, **options)
