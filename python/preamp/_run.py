"""Allocates a call's outputs and launches it. Every line of a warm call shows in its host time."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor, empty, empty_like, is_grad_enabled, strided
from torch.autograd.graph import increment_version

from preamp._checks import check_tensor, require_type
from preamp._plan import Plan, cached_plan
from preamp._quantized import Quantized, allocate_quantized


def run(
    options: tuple[Any, ...],
    x: Tensor,
    second: Any,
    weight: Any,
    bias: Any,
    scale: Any,
    out: Any,
    residual_out: Any,
    unquantized: Any,
) -> Any:
    """`options` are the arguments of a Plan; `second` is the residual or `up`."""
    try:
        plan = cached_plan(*options)
    except TypeError:
        # An option that cannot be hashed gets to say which it is.
        plan = Plan(*options)
    recording = is_grad_enabled()
    for tensor in (x, second, weight, bias):
        if x is None or (
            tensor is not None
            and (
                not isinstance(tensor, Tensor)
                or (recording and tensor.requires_grad)
                or tensor.layout is not strided
                or tensor.is_neg()
            )
        ):
            _explain(plan, x, second, weight, bias)
    device = x.device
    if scale is not None and type(scale) is not float:
        scale = _read_scale(scale, device)
    key = (x.shape, x.dtype, device, None if second is None else second.dtype, scale is None)
    known = plan.shapes.get(key)
    if known is None:
        _explain(plan, x, second, weight, bias)
        known = plan.learn(key, x, second, weight, bias, scale)
    (result_spec, sum_spec, data_spec, scales_spec, global_spec, workspace_spec), rotation = known

    if residual_out is not None:
        _claim("residual_out", residual_out)
    elif sum_spec is not None:
        residual_out = _allocate(sum_spec, second, device)

    if data_spec is None:
        if unquantized is not False:
            raise ValueError("unquantized must be left out of a call that does not quantize")
        out = _allocate(result_spec, x, device) if out is None else _claim("out", out)
        plan.launch(x, second, weight, bias, scale, out, residual_out)
        return out if sum_spec is None else (out, residual_out)

    if out is None:
        out = allocate_quantized(plan.format, data_spec, scales_spec, global_spec, device)
    else:
        _claim_quantized(plan, out)
    copy = None
    if unquantized is not False and unquantized is not None:
        copy = _allocate(result_spec, x, device) if unquantized is True else _claim("unquantized", unquantized)
    workspace = None if workspace_spec is None else empty((), dtype=workspace_spec[1], device=device)
    plan.launch(x, second, weight, bias, scale, copy, residual_out, out.data, out._buffer, out.global_scale, workspace)
    out.rotation, out.inverse_rotation, out.unquantized = rotation, plan.inverse, copy
    return out if sum_spec is None else (out, residual_out)


def _explain(plan: Plan, x: Any, *others: Any) -> None:
    """Raises if an input cannot be used."""
    check_tensor(plan.input_names[0], x)
    for name, tensor in zip((plan.input_names[1], "weight", "bias"), others, strict=True):
        if tensor is not None:
            check_tensor(name, tensor)


def _allocate(spec: Any, like: Tensor, device: torch.device) -> Tensor:
    # empty_like has less to parse, but would copy a permuted layout.
    if like.dtype is spec[1] and like.is_contiguous():
        return empty_like(like)
    return empty(spec[0], dtype=spec[1], device=device)


def _claim(name: str, tensor: Tensor) -> Tensor:
    """Tells autograd that the caller's tensor changes, in case a backward pass has saved it."""
    check_tensor(name, tensor)
    increment_version(tensor)
    return tensor


def _claim_quantized(plan: Plan, out: Quantized) -> None:
    require_type("out", out, Quantized, "a preamp.Quantized in a call that quantizes")
    if out.format is not plan.format and out.format != plan.format:
        raise ValueError(f"out must have the format {plan.format}, got {out.format}")
    increment_version((out.data, out._buffer))


def _read_scale(scale: Any, device: torch.device) -> Tensor | float:
    if not isinstance(scale, Tensor):
        require_type("scale", scale, Real, "a number or a one-element tensor")
        return float(scale)
    check_tensor("scale", scale)
    if scale.is_cpu and scale.numel() == 1:
        return float(scale) if device.type != "cpu" else scale.float()
    return scale.float() if scale.dtype is torch.float64 else scale
