"""Records an eager call for autograd, and runs its backward pass."""

from typing import Any

import torch
from torch import is_grad_enabled

from preamp import _native
from preamp._checks import dtype_name
from preamp._torch.framework import SECOND_DERIVATIVE
from preamp._torch.plan import Plan

_X, _SECOND, _WEIGHT, _BIAS, _GATE, _RESIDUAL_GATE = range(6)
_SAVED_OUTPUTS = 3  # the sum, the mean and the inverse RMS, which come before the saved inputs


class BackwardPlan:
    """Allocates the wanted gradients of one call, and its workspace."""

    def __init__(self, plan: Plan, given: tuple[Any, ...], saved: tuple[Any, ...], wanted: tuple[bool, ...]) -> None:
        inputs = saved[_SAVED_OUTPUTS:]
        gated = len(inputs) > _RESIDUAL_GATE and inputs[_RESIDUAL_GATE] is not None
        # Through a plain sum, x and the residual have the same gradient.
        self.shares = bool(plan.new_sum) and not gated and all(wanted[:2]) and plan.dtypes[_X] == plan.dtypes[_SECOND]
        self.allocators: list[Any] = [None] * len(inputs)
        for index, dtype in enumerate(plan.dtypes):
            if dtype is not None and wanted[index] and not (index == _SECOND and self.shares):
                shape = plan.shape if index <= _SECOND else inputs[index].shape
                self.allocators[index] = plan.allocator(
                    (tuple(shape), dtype_name(dtype)), plan.strides if shape == plan.shape else None
                )
        function = _native.function(plan.recipe.backward)
        outputs = function.outputs(None, None, None, *given, *saved, *[new and new() for new in self.allocators])
        self.launch, self.new_workspace = function.launch, plan.allocator(outputs.workspace)


class PreampCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Plan, Any, Any], *inputs: Any) -> Any:
        plan, mean, inverse_rms = call
        kind = plan.recipe.call
        if inverse_rms is None and plan.new_statistic is not None:
            inverse_rms = plan.new_statistic()
        if mean is None and kind == "layer_norm":
            mean = plan.new_statistic()
        out, total = plan.new_result(), plan.new_sum and plan.new_sum()
        plan.launch(None, out, total, mean, inverse_rms, plan.new_workspace and plan.new_workspace(), *inputs)
        ctx.plan = plan
        if total is None:
            ctx.to_save = (None, mean, inverse_rms, None) if kind == "hadamard" else (None, mean, inverse_rms, *inputs)
            return out
        # The sum stands in for its terms, whose memory may then be freed.
        x = inputs[_X] if len(inputs) > _RESIDUAL_GATE and ctx.needs_input_grad[1 + _RESIDUAL_GATE] else None
        ctx.to_save = (total, mean, inverse_rms, x, None, *inputs[_WEIGHT:])
        ctx.set_materialize_grads(False)
        return out, total

    @staticmethod
    def backward(ctx: Any, grad: Any, sum_grad: Any = None) -> Any:
        if is_grad_enabled():
            raise RuntimeError(SECOND_DERIVATIVE)
        plan, saved = ctx.plan, ctx.saved_tensors
        if grad is None:
            grad = saved[0].new_zeros(()).expand(plan.shape)
        elif grad.is_neg():
            grad = grad.resolve_neg()
        if sum_grad is not None:
            sum_grad = sum_grad.resolve_neg()
        # Hooks on saved tensors may have changed the strides of what was normalized.
        normalized = saved[_SAVED_OUTPUTS] if saved[0] is None else saved[0]
        strides = normalized is None or normalized.stride()
        backward = plan.backward_plans.get(strides)
        if backward is None:
            backward = plan.backward_plans[strides] = BackwardPlan(
                plan, (grad, sum_grad), saved, ctx.needs_input_grad[1:]
            )
        gradients = [new and new() for new in backward.allocators]
        workspace = backward.new_workspace and backward.new_workspace()
        backward.launch(workspace, None, None, grad, sum_grad, *saved, *gradients)
        if backward.shares:
            gradients[_SECOND] = gradients[_X]
        return None, *gradients


# These skip two wrappers that only serve functorch's transforms, and each cost a third of a launch.
PreampCall._backward_cls.apply = PreampCall.backward  # type: ignore[attr-defined]
record: Any = super(torch.autograd.Function, PreampCall).apply
