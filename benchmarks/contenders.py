"""For each library, how it runs a case on one set of inputs; None if it has no way to."""

import functools
import importlib.util
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import preamp
from benchmarks import formulation
from benchmarks.cases import EPS, Case, Inputs

Call = Callable[[], object]


def with_preamp(case: Case, inputs: Inputs) -> Call:
    x, weight, bias = inputs.x, inputs.weight, inputs.bias
    rotate, format = case.chain.rotate, case.chain.format
    residual = inputs.residual if case.chain.residual else None
    scale = inputs.scale if case.chain.has_scale else None
    if case.chain.head == "rms_norm":
        return lambda: preamp.rms_norm(x, weight, residual=residual, rotate=rotate, quantize=format, scale=scale)
    if case.chain.head == "layer_norm":
        return lambda: preamp.layer_norm(x, weight, bias, eps=EPS)
    if case.chain.head == "silu":
        gate, up = x.chunk(2, 1)
        return lambda: preamp.glu(gate, up, quantize=format)
    if format is None:
        return lambda: preamp.hadamard(x, rotate)
    return lambda: preamp.quantize(x, format, rotate=rotate, scale=scale)


def with_eager(case: Case, inputs: Inputs) -> Call:
    if case.chain.name == "rms_norm":
        x, weight, shape = inputs.x, inputs.weight, (case.width,)
        return lambda: torch.nn.functional.rms_norm(x, shape, weight, EPS)
    matrix = formulation.sylvester(case.chain.rotate or 1, case.device)
    return lambda: formulation.evaluate(case.chain, inputs, matrix)


@functools.cache
def compile_alone(function: Callable[..., Any], case: object) -> Callable[..., Any]:
    """Dynamo checks every variant of a code object on each call, so each case gets a code object of its own."""
    copy = types.FunctionType(function.__code__.replace(), function.__globals__)
    return torch.compile(copy, fullgraph=True, dynamic=False, options={"coordinate_descent_tuning": True})


def with_compile(case: Case, inputs: Inputs) -> Call:
    compiled, matrix = (
        compile_alone(formulation.evaluate, case),
        formulation.sylvester(case.chain.rotate or 1, case.device),
    )
    return lambda: compiled(case.chain, inputs, matrix)


def with_flashinfer(case: Case, inputs: Inputs) -> Call | None:
    import flashinfer

    x, weight, scale = inputs.x, inputs.weight, inputs.scale
    name = case.chain.name
    if case.chain.residual:
        # These work in place, on copies that no other library sees.
        x, residual = x.clone(), inputs.residual.clone()

    def quantize_groups(y: Tensor) -> object:
        quantize = flashinfer.quantization.fp8_quantization.per_token_group_quant_8bit
        return quantize(y, 128, column_major_scales=True, scale_tma_aligned=True, backend="cuda")

    if name == "rms_norm":
        return lambda: flashinfer.rmsnorm(x, weight, EPS)
    if name == "layer_norm":
        gain, shift = weight.float(), inputs.bias.float()
        return lambda: flashinfer.layernorm(x, gain, shift, EPS)
    if name == "add, rms_norm":
        return lambda: flashinfer.fused_add_rmsnorm(x, residual, weight, EPS)
    if name == "rms_norm, fp8_tensor":
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        return lambda: flashinfer.norm.rmsnorm_quant(codes, x, weight, scale, EPS)
    if name == "add, rms_norm, fp8_1x128" and case.width % 256 == 0:
        codes, normed = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty_like(x)
        scales = scale.new_empty(case.width // 128, case.rows + -case.rows % 4)
        return lambda: flashinfer.norm.fused_add_rmsnorm_fp8_block_quant(codes, scales, normed, x, residual, weight)
    if name == "fp8_1x128" and case.width % 128 == 0:
        return lambda: quantize_groups(x)
    if name == "silu, fp8_1x128" and case.width % 256 == 0:
        return lambda: quantize_groups(flashinfer.silu_and_mul(x))
    if name == "nvfp4" and torch.cuda.get_device_capability() >= (10, 0):
        multiplier = scale.reciprocal()
        return lambda: flashinfer.fp4_quantize(x, multiplier)
    return None


def with_liger(case: Case, inputs: Inputs) -> Call | None:
    from liger_kernel.transformers import functional

    x, residual, weight, bias, _ = inputs
    return {
        "rms_norm": lambda: functional.liger_rms_norm(x, weight, EPS),
        "layer_norm": lambda: functional.liger_layer_norm(x, weight, bias, EPS),
        "add, rms_norm": lambda: functional.liger_fused_add_rms_norm(x, residual, weight, EPS),
    }.get(case.chain.name)


def with_quack(case: Case, inputs: Inputs) -> Call | None:
    from quack.rmsnorm import layernorm_fwd, rmsnorm_fwd

    x, residual, weight, bias, _ = inputs
    gain, shift = weight.float(), bias.float()
    return {
        "rms_norm": lambda: rmsnorm_fwd(x, weight, eps=EPS),
        "layer_norm": lambda: layernorm_fwd(x, gain, shift, EPS),
        "add, rms_norm": lambda: rmsnorm_fwd(x, weight, residual=residual, eps=EPS),
    }.get(case.chain.name)


def with_cudnn(case: Case, inputs: Inputs) -> Call | None:
    from benchmarks import cudnn_norms

    if case.chain.name not in ("rms_norm", "layer_norm", "rms_norm, fp8_tensor"):
        return None
    scale = inputs.scale if case.chain.format else None
    return cudnn_norms.forward(str(case.chain.head), inputs.x, inputs.weight, inputs.bias, scale)


CONTENDERS: dict[str, Callable[[Case, Inputs], Call | None]] = {
    "preamp": with_preamp,
    "eager": with_eager,
    "compile": with_compile,
    "flashinfer": with_flashinfer,
    "liger_kernel": with_liger,
    "cudnn": with_cudnn,
    "quack": with_quack,
}


def installed(device: str) -> list[str]:
    peers = [name for name in list(CONTENDERS)[3:] if device == "cuda" and importlib.util.find_spec(name)]
    return list(CONTENDERS)[:3] + peers
