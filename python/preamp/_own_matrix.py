"""The gradients of a rotation by a caller's own matrix."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class MatrixRotation(torch.autograd.Function):
    """`rotate(x, matrix, inverse)` is the call itself. The matrix's gradient is a GEMM, and so PyTorch's."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Tensor, inverse: bool, rotate: Callable[[Tensor, Tensor, bool], Tensor]
    ) -> Tensor:
        ctx.inverse, ctx.rotate = inverse, rotate
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, matrix)
        return rotate(x, matrix, inverse)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = ctx.saved_tensors
        x_grad = ctx.rotate(grad.resolve_neg(), matrix, not ctx.inverse) if ctx.needs_input_grad[0] else None
        if x is None:
            return x_grad, None, None, None
        dtype = torch.promote_types(x.dtype, matrix.dtype)
        left, right = (side.reshape(-1, len(matrix)).to(dtype) for side in ((grad, x) if ctx.inverse else (x, grad)))
        return x_grad, left.T @ right, None, None


record_rotation: Any = MatrixRotation.apply
