"""FlashInfer's signatures, against its documented formulas in float64."""

import pytest
import torch
from torch.nn import functional

from helpers import activations, assert_rounds_from, assert_same_bits, randn
from preamp.compat import flashinfer

WIDTH, EPS = 320, 1e-3


@pytest.fixture
def operands(device):
    """The weight is a parameter, as in a model that nobody has frozen."""
    x, residual = activations(2, 7, WIDTH, device=device)
    return x, residual, torch.nn.Parameter(randn(WIDTH, device=device))


def exact_rms_norm(x, weight, offset=0, eps=EPS):
    return functional.rms_norm(x.double(), (WIDTH,), weight.detach().double() + offset, eps)


def cast(values, scale, dtype):
    largest = torch.finfo(dtype).max
    return (values.float() / scale).clamp(-largest, largest).to(dtype)


@pytest.mark.parametrize("enable_pdl", [None, True, False])
@pytest.mark.parametrize(("call", "offset"), [(flashinfer.rmsnorm, 0), (flashinfer.gemma_rmsnorm, 1)])
def test_a_norm_returns_or_fills_its_result(call, offset, enable_pdl, operands):
    x, out, weight = operands
    result = call(x, weight)
    assert not result.requires_grad
    assert_rounds_from(result, exact_rms_norm(x, weight, offset, 1e-6))
    assert call(x, weight, EPS, out, enable_pdl) is out
    assert_rounds_from(out, exact_rms_norm(x, weight, offset))


@pytest.mark.parametrize(
    ("call", "offset"), [(flashinfer.fused_add_rmsnorm, 0), (flashinfer.gemma_fused_add_rmsnorm, 1)]
)
def test_a_fused_add_updates_both_tensors(call, offset, operands):
    x, residual, weight = operands
    total = x + residual
    assert call(x, residual, weight, EPS) is None
    assert_same_bits(residual, total)
    assert_rounds_from(x, exact_rms_norm(total, weight, offset))


def test_layernorm_takes_float32_weights(operands):
    x = operands[0]
    weight, bias = randn(2, WIDTH, device=x.device, dtype=torch.float32)
    exact = functional.layer_norm(x.double(), (WIDTH,), weight.double(), bias.double(), 1e-6)
    assert_rounds_from(flashinfer.layernorm(x, weight.requires_grad_(), bias), exact)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
@pytest.mark.parametrize("as_tensor", [False, True])
def test_the_quantizing_forms_divide_by_the_scale_and_saturate(dtype, as_tensor, operands):
    x, residual, weight = operands
    divisor = 4 / 2 ** round(torch.tensor(torch.finfo(dtype).max).log2().item())
    scale = torch.tensor([divisor], device=x.device) if as_tensor else divisor
    out, before, total = torch.empty_like(x, dtype=dtype), x.clone(), x + residual

    flashinfer.rmsnorm_quant(out, x, weight, scale, EPS)
    assert_same_bits(out, cast(flashinfer.rmsnorm(x, weight, EPS), divisor, dtype))
    assert out.float().abs().max() == torch.finfo(dtype).max
    flashinfer.layernorm_quant(out, x, weight, weight, scale, EPS)
    assert_same_bits(out, cast(flashinfer.layernorm(x, weight, weight, EPS), divisor, dtype))
    flashinfer.fused_add_rmsnorm_quant(out, x, residual, weight, scale, EPS)
    assert_same_bits((out, x, residual), (cast(flashinfer.rmsnorm(total, weight, EPS), divisor, dtype), before, total))


def test_bad_arguments_are_named_and_nothing_is_written(operands):
    x, residual, weight = operands
    out, before = torch.empty_like(x, dtype=torch.float8_e4m3fn), residual.clone()
    with pytest.raises(TypeError, match="out must be float8"):
        flashinfer.fused_add_rmsnorm_quant(x.clone(), x, residual, weight, 1.0)
    with pytest.raises(ValueError, match="shape"):
        flashinfer.fused_add_rmsnorm_quant(out[1:], x, residual, weight, 1.0)
    with pytest.raises(TypeError, match="scale must be"):
        flashinfer.fused_add_rmsnorm_quant(out, x, residual, weight, None)
    with pytest.raises(TypeError, match="residual must be"):
        flashinfer.fused_add_rmsnorm(x, None, weight)
    assert_same_bits(residual, before)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rmsnorm", "gemma_rmsnorm", "fused_add_rmsnorm", "layernorm", "rmsnorm_quant"])
def test_flashinfer_itself_agrees_within_rounding(name):
    def written_by(module):
        torch.manual_seed(0)
        x, residual, weight = randn(9, 1024, device="cuda"), randn(9, 1024, device="cuda"), randn(1024, device="cuda")
        codes = torch.zeros_like(x, dtype=torch.float8_e4m3fn)
        arguments = {
            "fused_add_rmsnorm": (x, residual, weight),
            "layernorm": (x, weight.float(), weight.float()),
            "rmsnorm_quant": (codes, x, weight, torch.tensor([0.05], device="cuda")),
        }.get(name, (x, weight))
        result = getattr(module, name)(*arguments)
        return [tensor.float() for tensor in (x, residual, codes, result) if tensor is not None]

    for ours, theirs in zip(written_by(flashinfer), written_by(pytest.importorskip("flashinfer.norm")), strict=True):
        assert (ours - theirs).norm() <= (2**-5 if name == "rmsnorm_quant" else 2**-7) * theirs.norm()
