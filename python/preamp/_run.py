"""Allocates a call's outputs and launches it. Every line of a warm call shows in its host time."""

import functools
from numbers import Real
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version

from preamp._checks import check_tensor, require_type
from preamp._plan import Plan, Recipe
from preamp._quantized import Quantized

_PLANS_KEPT = 16384
_plans: dict[object, Plan] = {}
_cached_recipe = functools.lru_cache(maxsize=1024, typed=True)(Recipe)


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
    """`options` are the arguments of a Recipe; `second` is the residual or `up`."""
    try:
        key: object = (options, x.shape, x.dtype, x.device, None if second is None else second.dtype, scale is None)
        plan = _plans.get(key)
        recording = is_grad_enabled()
        for tensor in (x, second, weight, bias):
            if tensor is not None and (tensor.is_neg() or (recording and tensor.requires_grad)):
                _check_inputs(options, x, second, weight, bias)
    except (AttributeError, TypeError):
        key = plan = None
    if plan is None:
        plan = _make_plan(key, options, x, second, weight, bias, scale)
    if plan.gpu != plan.current_gpu():
        with torch.cuda.device(plan.gpu):
            return run(options, x, second, weight, bias, scale, out, residual_out, unquantized)
    if scale is not None and type(scale) is not float:
        scale = _read_scale(scale, x)

    if residual_out is not None:
        _claim("residual_out", residual_out)
    elif plan.new_sum is not None:
        residual_out = plan.new_sum()
    try:
        if plan.format is None:
            if unquantized is not False and unquantized is not None:
                raise ValueError("unquantized must be left out of a call that does not quantize")
            out = plan.new_result() if out is None else _claim("out", out)
            plan.launch(x, second, weight, bias, scale, out, residual_out)
        else:
            out = _new_quantized(plan) if out is None else _claim_quantized(plan, out)
            copy = None
            if unquantized is not False and unquantized is not None:
                copy = plan.new_result() if unquantized is True else _claim("unquantized", unquantized)
            workspace = plan.new_workspace and plan.new_workspace()
            plan.launch(
                x, second, weight, bias, scale, copy, residual_out, out.data, out._buffer, out.global_scale, workspace
            )
            out.rotation, out.inverse_rotation, out.unquantized = plan.rotation, plan.inverse, copy
    except (RuntimeError, BufferError):
        # PyTorch could not export a tensor; say which.
        _check_inputs(options, x, second, weight, bias)
        raise
    return out if residual_out is None else (out, residual_out)


def _make_plan(
    key: object, options: tuple[Any, ...], x: Tensor, second: Any, weight: Any, bias: Any, scale: Any
) -> Plan:
    """Or explains what is wrong with the arguments. `key` is None if they gave none that can be hashed."""
    _check_inputs(options, x, second, weight, bias)
    recipe = (Recipe if key is None else _cached_recipe)(*options)
    plan = Plan(recipe, x, second, weight, bias, None if scale is None else _read_scale(scale, x))
    if len(_plans) >= _PLANS_KEPT:
        _plans.clear()
    if key is not None:
        _plans[key] = plan
    return plan


def _check_inputs(options: tuple[Any, ...], x: Any, *others: Any) -> None:
    first, second = ("gate", "up") if options[0] == "glu" else ("x", "residual")
    check_tensor(first, x)
    for name, tensor in zip((second, "weight", "bias"), others, strict=True):
        if tensor is not None:
            check_tensor(name, tensor)


def _new_quantized(plan: Any) -> Quantized:
    quantized = Quantized.__new__(Quantized)
    quantized.format, quantized.data, quantized._buffer = plan.format, plan.new_data(), plan.new_scales()
    quantized.global_scale = plan.new_global_scale and plan.new_global_scale()
    return quantized


def _claim(name: str, tensor: Tensor) -> Tensor:
    """Tells autograd that the caller's tensor changes, in case a backward pass has saved it."""
    check_tensor(name, tensor)
    increment_version(tensor)
    return tensor


def _claim_quantized(plan: Plan, out: Quantized) -> Quantized:
    require_type("out", out, Quantized, "a preamp.Quantized in a call that quantizes")
    if out.format is not plan.format and out.format != plan.format:
        raise ValueError(f"out must have the format {plan.format}, got {out.format}")
    increment_version((out.data, out._buffer))
    return out


def _read_scale(scale: Any, x: Tensor) -> Tensor | float:
    if not isinstance(scale, Tensor):
        require_type("scale", scale, Real, "a number or a one-element tensor")
        return float(scale)
    check_tensor("scale", scale)
    if scale.is_cpu and scale.numel() == 1:
        return float(scale) if x.is_cuda else scale.float()
    return scale.float() if scale.dtype is torch.float64 else scale
