"""Allocates a call's outputs and launches it. Every line of a warm call shows in its host time."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version

from preamp._autograd import broadcast_alike, record
from preamp._checks import check_tensor, claim, require_type
from preamp._native import GLU_INPUT_NAMES, INPUT_NAMES
from preamp._options import Extended
from preamp._own_matrix import record_rotation
from preamp._plan import NO_QUANTIZED, Inputs, Plan, recipe_of
from preamp._quantized import allocated, claim_quantized

Extras = tuple[Any, Any, Any, Any, Any]  # columnwise, valid_rows, group_offsets, amax, random_state
_NO_EXTRAS = (False, None, None, None, None)
_EXTRA_NAMES = ("rotation", "valid_rows", "group_offsets", "amax", "random_state")
_PLANS_KEPT = 16384
_plans: dict[object, Plan] = {}


def run(
    options: tuple[Any, ...],
    inputs: Inputs,
    extras: Extras,
    scale: Any,
    out: Any,
    unquantized: Any,
    residual_out: Any = None,
    mean: Any = None,
    inverse_rms: Any = None,
) -> Any:
    """`options` are the arguments of a Recipe."""
    x = inputs[0]
    columnwise, valid_rows, group_offsets, amax, random_state = extras
    plain = (
        columnwise is False and valid_rows is None and group_offsets is None and amax is None and random_state is None
    )
    records = False
    try:
        key: Any = (options, x.shape, x.stride(), x.device, scale is None)
        for tensor in inputs:
            if tensor is None:
                key += (None,)
                continue
            key += (tensor.dtype,)
            if tensor.is_neg():
                _check_inputs(options, inputs)
            if tensor.requires_grad:
                records = is_grad_enabled()
                key += (tensor.shape,)
        plan = _plans.get(key) if plain else None
    except (AttributeError, TypeError, RuntimeError):
        key = plan = None
    tensors = None
    if plan is None and plain and not isinstance(options[1], Tensor):
        plan = _make_plan(key, options, inputs, scale)
    elif plan is None:
        tensors = (options[1] if isinstance(options[1], Tensor) else None, *extras[1:])
        plan = _extended_plan(key, options, inputs, scale, columnwise, tensors)
        if records or (tensors[0] is not None and tensors[0].requires_grad and is_grad_enabled()):
            if not plain or plan.format is not None or out is not None or residual_out is not None:
                _refuse_gradient(plan, inputs)
            return _record_with_matrix(options, inputs, scale, unquantized, mean, inverse_rms)
    if plan.gpu != plan.current_gpu():
        with torch.cuda.device(plan.gpu):
            return run(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)
    if tensors is not None:
        plan = plan.with_extras(tensors, out)
    if scale is not None and type(scale) is not float:
        scale = read_scale(scale, x)
    copies = unquantized is not False and unquantized is not None
    if copies and plan.format is None:
        raise ValueError("unquantized must be left out of a call that does not quantize")
    if mean is not None:
        claim("mean", mean)
    if inverse_rms is not None:
        claim("inverse_rms", inverse_rms)

    try:
        if records:
            if plan.format is not None or out is not None or residual_out is not None:
                _refuse_gradient(plan, inputs)
            if len(inputs) == len(INPUT_NAMES) and (alike := broadcast_alike(plan, inputs)):
                return run(options, alike, extras, None, None, False, None, mean, inverse_rms)
            return record((plan, mean, inverse_rms), *inputs)
        if residual_out is not None:
            claim("residual_out", residual_out)
        elif plan.new_sum is not None:
            residual_out = plan.new_sum()
        workspace = plan.new_workspace and plan.new_workspace()
        if plan.format is None:
            out = plan.new_result() if out is None else claim("out", out)
            plan.launch(scale, out, residual_out, mean, inverse_rms, workspace, *inputs)
        else:
            if out is None:
                out = allocated(plan.format, plan.new_data, plan.new_scales, plan.new_global_scale)
            else:
                out = claim_quantized("out", out, plan.format)
            copy = None
            if copies:
                copy = plan.new_result() if unquantized is True else claim("unquantized", unquantized)
            plan.launch(
                scale,
                copy,
                residual_out,
                mean,
                inverse_rms,
                workspace,
                out.data,
                out._buffer,
                out.global_scale,
                *inputs,
            )
            out.rotation, out.inverse_rotation, out.unquantized = plan.rotation, plan.inverse, copy
            out.columnwise, out.group_offsets = plan.columnwise, plan.group_offsets
            if plan.columnwise is not None:
                plan.columnwise.rotation = plan.recipe.column_rotation
    except (RuntimeError, BufferError):
        # PyTorch could not export a tensor; say which.
        _check_inputs(options, inputs)
        raise
    return out if residual_out is None else (out, residual_out)


def _make_plan(key: object, options: tuple[Any, ...], inputs: Inputs, scale: Any, extras: tuple[Any, ...] = ()) -> Plan:
    """Or explains what is wrong with the arguments. `key` is None if they gave none that can be hashed."""
    _check_inputs(options, inputs)
    plan = Plan(recipe_of(options), inputs, None if scale is None else read_scale(scale, inputs[0]), extras)
    if len(_plans) >= _PLANS_KEPT:
        _plans.clear()
    if key is not None:
        _plans[key] = plan
    return plan


def _extended_plan(
    key: Any, options: tuple[Any, ...], inputs: Inputs, scale: Any, columnwise: Any, tensors: tuple[Any, ...]
) -> Plan:
    kinds: list[Any] = [type(columnwise), type(options[1])]
    for name, tensor in zip(_EXTRA_NAMES, tensors, strict=True):
        if tensor is not None:
            check_tensor(name, tensor, differentiable=name == "rotation")
            kinds += (name, tensor.shape, tensor.dtype)
            if name in ("amax", "random_state"):
                increment_version(tensor)
    rotate = Extended(options[1] if tensors[0] is None else None, tensors[0] is not None, columnwise)
    options = (options[0], rotate, *options[2:])
    try:
        key = key and (options, *key[1:], *kinds)
        plan = _plans.get(key)
    except TypeError:
        key = plan = None
    return plan or _make_plan(key, options, inputs, scale, (*tensors, *NO_QUANTIZED))


def _record_with_matrix(
    options: tuple[Any, ...], inputs: Inputs, scale: Any, unquantized: Any, *statistics: Any
) -> Any:
    """The matrix's gradient needs what it rotates, so the stages before it are a call of their own."""
    call, matrix, _, *launch = options[:6]

    def rotate(x: Tensor, matrix: Tensor, inverse: bool) -> Any:
        return run(("hadamard", matrix, None, *launch, inverse), (x,), _NO_EXTRAS, scale, None, unquantized)

    if call == "hadamard":
        return record_rotation(inputs[0], matrix, bool(options[6]), rotate)
    results = run((call, None, *options[2:]), inputs, _NO_EXTRAS, scale, None, unquantized, None, *statistics)
    if isinstance(results, tuple):
        return record_rotation(results[0], matrix, False, rotate), results[1]
    return record_rotation(results, matrix, False, rotate)


def _names(call: str) -> tuple[str, ...]:
    return GLU_INPUT_NAMES if call == "glu" else INPUT_NAMES


def _check_inputs(options: tuple[Any, ...], inputs: Inputs) -> None:
    for index, (name, tensor) in enumerate(zip(_names(options[0]), inputs, strict=False)):
        if tensor is not None or index == 0:
            check_tensor(name, tensor, differentiable=True)


def _refuse_gradient(plan: Plan, inputs: Inputs) -> None:
    named = zip(_names(plan.recipe.call), inputs, strict=False)
    name = next((name for name, tensor in named if tensor is not None and tensor.requires_grad), "rotation")
    cause = (
        "quantizing has none"
        if plan.format is not None
        else "a call with out, residual_out, amax or valid_rows records none"
    )
    raise RuntimeError(f"{name} requires a gradient, but {cause}; use torch.no_grad()")


def read_scale(scale: Any, x: Tensor) -> Tensor | float:
    if not isinstance(scale, Tensor):
        require_type("scale", scale, Real, "a number or a one-element tensor")
        return float(scale)
    check_tensor("scale", scale)
    if scale.is_cpu and scale.numel() == 1:
        return float(scale) if x.is_cuda else scale.float()
    return scale.float() if scale.dtype is torch.float64 else scale
