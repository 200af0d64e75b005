"""For each library, how it runs a norm forward or backward; None if it has no way to."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config
from torch.nn import functional

import preamp
from benchmarks import timing
from benchmarks.cases import EPS
from benchmarks.contenders import Call, compile_alone
from benchmarks.norm_cases import NormCase, NormInputs

Forward = Callable[[Tensor, Tensor, Tensor, Tensor], Any]  # of x, weight, bias and second


def _through_autograd(case: NormCase, inputs: NormInputs, forward: Forward) -> Call:
    if case.direction == "forward":
        return lambda: forward(*inputs[:4])
    used = [
        True,
        case.head != "silu",
        case.head == "layer_norm" or case.extra == "adaLN",
        inputs.second is not inputs.x,
    ]
    tensors = [tensor.detach().requires_grad_(wanted) for tensor, wanted in zip(inputs, used, strict=False)]
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    grads = [inputs.grad, inputs.grad.clone()] if case.extra == "residual" else inputs.grad
    if case.direction == "step":
        return lambda: torch.autograd.grad(forward(*tensors), leaves, grads)
    # A backward pass runs on the stream of its forward pass.
    with timing.on_capture_stream(case.device):
        results = forward(*tensors)
    return lambda: torch.autograd.grad(results, leaves, grads, retain_graph=True)


def with_preamp(case: NormCase, inputs: NormInputs) -> Call:
    norm = preamp.rms_norm if case.head == "rms_norm" else preamp.layer_norm
    biased, dims = case.head == "layer_norm", case.dims
    forwards: dict[str | None, Forward] = {
        None: lambda x, weight, bias, _: norm(x, weight, bias if biased else None, eps=EPS, dims=dims),
        "residual": lambda x, weight, bias, second: norm(x, weight, bias if biased else None, eps=EPS, residual=second),
        "gated": lambda x, weight, bias, second: norm(x, weight, bias if biased else None, eps=EPS, gate=second),
        "adaLN": lambda x, scale, shift, _: norm(x, eps=EPS, ada_scale=scale, ada_shift=shift),
        "silu": lambda gate, _, __, up: preamp.glu(gate, up),
    }
    return _through_autograd(case, inputs, forwards["silu" if case.head == "silu" else case.extra])


def _in_pytorch(case: NormCase, x: Tensor, weight: Any, bias: Any, second: Tensor) -> Any:
    if case.head == "silu":
        return functional.silu(x) * second
    total = x + second if case.extra == "residual" else x
    y = total.movedim(1, -1) if case.dims == (1,) else total
    gain, shift = (None, None) if case.extra == "adaLN" else (weight, bias)
    if case.head == "rms_norm":
        y = functional.rms_norm(y, case.normalized_shape, gain, EPS)
    else:
        y = functional.layer_norm(y, case.normalized_shape, gain, shift, EPS)
    if case.extra == "adaLN":
        return y * (1 + weight) + bias
    if case.extra == "gated":
        return y * functional.silu(second)
    y = y.movedim(-1, 1) if case.dims == (1,) else y
    return (y, total) if case.extra == "residual" else y


def with_eager(case: NormCase, inputs: NormInputs) -> Call:
    shape = case.normalized_shape
    if case.is_plain and case.extra is None and case.head == "rms_norm":
        return _through_autograd(case, inputs, lambda x, weight, _, __: functional.rms_norm(x, shape, weight, EPS))
    if case.is_plain and case.extra is None:
        return _through_autograd(
            case, inputs, lambda x, weight, bias, _: functional.layer_norm(x, shape, weight, bias, EPS)
        )
    return _through_autograd(case, inputs, functools.partial(_in_pytorch, case))


def with_compile(case: NormCase, inputs: NormInputs) -> Call:
    # Otherwise a compiled backward pass overwrites what was saved, and cannot run twice.
    config.donated_buffer = False
    return _through_autograd(case, inputs, functools.partial(compile_alone(_in_pytorch, case), case))


def with_flashinfer(case: NormCase, inputs: NormInputs) -> Call | None:
    import flashinfer

    if not case.is_plain or case.direction != "forward":
        return None
    x, weight, gain, shift = inputs.x, inputs.weight, inputs.weight.float(), inputs.bias.float()
    if case.extra == "residual":
        x, residual = x.clone(), inputs.second.clone()
        return (lambda: flashinfer.fused_add_rmsnorm(x, residual, weight, EPS)) if case.head == "rms_norm" else None
    if case.head == "rms_norm":
        return lambda: flashinfer.rmsnorm(x, weight, EPS)
    return lambda: flashinfer.layernorm(x, gain, shift, EPS)


def with_liger(case: NormCase, inputs: NormInputs) -> Call | None:
    from liger_kernel.transformers import functional as liger

    forwards: dict[tuple[str, str | None], Forward] = {
        ("rms_norm", None): lambda x, weight, _, __: liger.liger_rms_norm(x, weight, EPS),
        ("layer_norm", None): lambda x, weight, bias, _: liger.liger_layer_norm(x, weight, bias, EPS),
        ("rms_norm", "residual"): lambda x, weight, _, second: liger.liger_fused_add_rms_norm(x, second, weight, EPS),
        ("silu", None): lambda gate, _, __, up: liger.liger_swiglu(gate, up),
    }
    if len(case.shape) > 2 or (case.head, case.extra) not in forwards:
        return None
    # Its backward passes work in place, on copies that no other library sees.
    copies = inputs._replace(grad=inputs.grad.clone())
    if case.head == "silu":
        copies = copies._replace(x=inputs.x.clone(), second=inputs.second.clone())
    return _through_autograd(case, copies, forwards[case.head, case.extra])


def with_quack(case: NormCase, inputs: NormInputs) -> Call | None:
    from quack.rmsnorm import layernorm_bwd, layernorm_fwd, rmsnorm

    if not case.is_plain:
        return None
    if case.head == "rms_norm":
        adds = case.extra == "residual"
        return _through_autograd(
            case,
            inputs,
            lambda x, weight, _, second: rmsnorm(x, weight, residual=second if adds else None, eps=EPS, prenorm=adds),
        )
    if case.extra is not None or case.direction == "step":
        return None
    x, gain, shift = inputs.x, inputs.weight.float(), inputs.bias.float()
    if case.direction == "forward":
        return lambda: layernorm_fwd(x, gain, shift, EPS)
    _, inverse_rms, mean = layernorm_fwd(x, gain, shift, EPS, return_rstd=True, return_mean=True)
    return lambda: layernorm_bwd(x, gain, inputs.grad, inverse_rms, mean)


def with_cudnn(case: NormCase, inputs: NormInputs) -> Call | None:
    from benchmarks import cudnn_norms

    if not case.is_plain or case.extra is not None or case.direction == "step":
        return None
    if case.direction == "forward":
        return cudnn_norms.forward(case.head, inputs.x, inputs.weight, inputs.bias)
    return cudnn_norms.backward(case.head, inputs.x, inputs.weight, inputs.grad)


NORM_CONTENDERS: dict[str, Callable[[NormCase, NormInputs], Call | None]] = {
    "preamp": with_preamp,
    "eager": with_eager,
    "compile": with_compile,
    "flashinfer": with_flashinfer,
    "liger_kernel": with_liger,
    "cudnn": with_cudnn,
    "quack": with_quack,
}
