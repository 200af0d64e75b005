"""Allocates an eager call's outputs and launches it. Every line of a warm call shows in its host time."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _len_torch_dispatch_stack as dispatch_modes
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from preamp import _forward
from preamp._forward import EXTRA_NAMES, Extras, Inputs, check_inputs, refuse_gradient, wants_copy
from preamp._quantized import unchecked
from preamp._recipe import recipe_of
from preamp._torch import dtensor
from preamp._torch.autograd import record
from preamp._torch.checks import check_tensor, claim
from preamp._torch.framework import framework
from preamp._torch.plan import NO_COPY, Plan, claim_quantized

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
    """As `_forward.run`, which takes whatever is not an eager call on plain tensors."""
    x = inputs[0]
    columnwise, valid_rows, group_offsets, amax, random_state, amax_group = extras
    if is_dynamo_compiling() or dispatch_modes() or amax_group is not None:
        return _indirectly(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)
    plain = (
        columnwise is False and valid_rows is None and group_offsets is None and amax is None and random_state is None
    )
    records = False
    parts = [options, scale is None]
    for tensor in inputs:
        if tensor is None:
            parts.append(None)
            continue
        if (type(tensor) is not Tensor and type(tensor) is not Parameter) or tensor.is_neg():
            return _indirectly(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)
        parts.append(tensor.dtype)
        if tensor.requires_grad:
            records = is_grad_enabled()
            parts.append(tensor.shape)
    try:
        key: Any = (*parts, x.shape, x.stride(), x.get_device())
        plan = _plans.get(key) if plain else None
    except (AttributeError, TypeError, RuntimeError):
        key = plan = None
    tensors = None
    if plan is None and plain and not hasattr(options[1], "shape"):
        plan = _make_plan(key, options, inputs, scale)
    elif plan is None:
        matrix = options[1] if isinstance(options[1], Tensor) else None
        if records or (matrix is not None and matrix.requires_grad and is_grad_enabled()):
            return _indirectly(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)
        tensors = (matrix, *extras[1:5])
        plan = _extended_plan(key, options, inputs, scale, columnwise, tensors)
    if plan.gpu != plan.current_gpu():
        with torch.cuda.device(plan.gpu):
            return run(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)
    if tensors is not None:
        plan = plan.with_extras(tensors, out)
    if scale is not None and type(scale) is not float:
        scale = framework.read_scale(scale, x)
    copies = unquantized is not False and wants_copy(unquantized, plan.recipe)
    if mean is not None:
        claim("mean", mean)
    if inverse_rms is not None:
        claim("inverse_rms", inverse_rms)

    try:
        if records:
            if plan.format is not None or out is not None or residual_out is not None:
                refuse_gradient(plan.recipe, inputs)
            # The gradients of modulations that differ in shape take several launches.
            if len(inputs) > 4 and len({t.shape for t in inputs[5:] if t is not None and t.requires_grad}) > 1:
                return _indirectly(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)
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
                global_scale = plan.new_global_scale and plan.new_global_scale()
                out = unchecked(plan.format, plan.new_data(), plan.new_scales(), global_scale)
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
        check_inputs(options[0], inputs)
        raise
    return out if residual_out is None else (out, residual_out)


def _indirectly(options: tuple[Any, ...], inputs: Inputs, *arguments: Any) -> Any:
    if any(dtensor.is_distributed(tensor) for tensor in inputs):
        return dtensor.run_on_shards(run, options, inputs, *arguments)
    return _forward.run(options, inputs, *arguments)


def _make_plan(
    key: object,
    options: tuple[Any, ...],
    inputs: Inputs,
    scale: Any,
    columnwise: Any = None,
    tensors: tuple[Any, ...] = (),
) -> Plan:
    """Or explains what is wrong with the arguments. `key` is None if they gave none that can be hashed."""
    check_inputs(options[0], inputs)
    recipe = recipe_of(options, columnwise, bool(tensors) and tensors[0] is not None)
    scale = None if scale is None else framework.read_scale(scale, inputs[0])
    plan = Plan(recipe, inputs, scale, tensors and (*tensors, *NO_COPY))
    if len(_plans) >= _PLANS_KEPT:
        _plans.clear()
    if key is not None:
        _plans[key] = plan
    return plan


def _extended_plan(
    key: Any, options: tuple[Any, ...], inputs: Inputs, scale: Any, columnwise: Any, tensors: tuple[Any, ...]
) -> Plan:
    kinds: list[Any] = [columnwise, type(columnwise), type(options[1])]
    for name, tensor in zip(("rotation", *EXTRA_NAMES), tensors, strict=False):
        if tensor is not None:
            check_tensor(name, tensor, differentiable=name == "rotation")
            kinds += (name, tensor.shape, tensor.dtype)
            if name in ("amax", "random_state"):
                increment_version(tensor)
    try:
        # A key must not keep a matrix alive.
        key = key and (options if tensors[0] is None else (options[0], *options[2:]), *key[1:], *kinds)
        plan = _plans.get(key)
    except TypeError:
        key = plan = None
    return plan or _make_plan(key, options, inputs, scale, columnwise, tensors)
