"""PyTorch as a Framework, and the gradient of its operator."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _len_torch_dispatch_stack as dispatch_modes
from torch.nn import Parameter

from preamp import _gradients, _native
from preamp._arrays import Arguments, Framework, New
from preamp._checks import dtype_name, require_type
from preamp._torch import gemm
from preamp._torch.checks import check_tensor, claim
from preamp._torch.launch import allocate, launch
from preamp._torch.operators import call_operator, roles_of
from preamp._tracing import is_tracing

_DIRECT_TYPES = frozenset((Tensor, Parameter, New, type(None), float, str))
SECOND_DERIVATIVE = "preamp has no second derivative, so its backward pass cannot run with create_graph"


class Torch(Framework):
    check = staticmethod(check_tensor)  # type: ignore[assignment]
    claim = staticmethod(claim)  # type: ignore[assignment]

    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        if is_tracing():
            return call_operator(function, arguments, written)
        if dispatch_modes() or not _DIRECT_TYPES.issuperset(map(type, arguments.values())):
            # A check has no result that a trace could keep, and the launches that follow repeat it.
            return (
                arguments if _native.function(function).name == "check" else call_operator(function, arguments, written)
            )
        return launch(function, arguments, [name for name, value in arguments.items() if type(value) is New])

    def record(self, function: str, arguments: Arguments) -> Arguments:
        return call_operator(function, arguments, ())

    def empty(self, new: New, device: Any) -> Tensor:
        return allocate(new, {}, torch.empty(0, device=device))

    def to_numpy(self, array: Tensor) -> Any:
        bits = array.detach().view(getattr(torch, f"int{8 * array.itemsize}")).cpu().numpy()
        return bits.view(super().dtype(dtype_name(array.dtype)))

    def from_numpy(self, array: Any, device: Any) -> Tensor:
        bits = torch.from_numpy(array.view(np.dtype(f"int{8 * array.itemsize}")))
        return bits.to("cpu" if device is None else device).view(self.dtype(dtype_name(array.dtype)))

    def dtype(self, name: str) -> Any:
        return getattr(torch, name)

    def cast(self, array: Tensor, dtype: str) -> Tensor:
        return array.to(self.dtype(dtype))

    def records(self, inputs: Iterable[Any], could: bool) -> bool:
        return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in inputs)

    def assign(self, target: Tensor, values: Tensor) -> None:
        target.copy_(values.detach().reshape(target.shape))

    def read_scale(self, scale: Any, x: Tensor) -> Any:
        scale = super().read_scale(scale, x)
        if not isinstance(scale, Tensor) or not scale.is_cpu or scale.numel() != 1:
            return scale
        if x.is_cuda and not is_tracing() and type(scale) in (Tensor, Parameter):
            return float(scale)
        return scale.to(x.device, torch.float32)

    def name_groups(self, group: Any) -> str:
        groups = group if isinstance(group, (list, tuple)) else [group]
        for each in groups:
            require_type("amax_group", each, torch.distributed.ProcessGroup, "a process group or a list of them")
        if not groups:
            raise ValueError("amax_group must have at least one process group, got none")
        return ",".join([each.group_name for each in groups])

    def buffer_of(self, lines: Tensor, shape: tuple[int, ...]) -> Tensor:
        strides = (shape[1], 1)
        steps_agree = all(n <= 1 or a == b for n, a, b in zip(lines.shape, lines.stride(), strides, strict=True))
        needed = shape[0] * shape[1]
        room = needed if is_tracing() else lines.untyped_storage().nbytes() // lines.itemsize - lines.storage_offset()
        if (lines.numel() > 0 and not steps_agree) or room < needed:
            raise ValueError(
                f"scales must have lines {shape[1]} apart in a buffer of {needed} elements, "
                f"got lines with strides {lines.stride()} in {room}"
            )
        return lines.as_strided(shape, strides)

    def flat(self, array: Tensor) -> Tensor:
        return array.view(-1) if array.is_contiguous() else array

    def split(self, array: Tensor, sizes: list[int]) -> list[Tensor]:
        return list(array.split_with_sizes(sizes) if is_tracing() else array.unsafe_split_with_sizes(sizes))

    def matrices_like(self, array: Tensor, shapes: list[tuple[int, int]]) -> list[Any]:
        if is_tracing() or dispatch_modes() or type(array) is not Tensor:
            return super().matrices_like(array, shapes)
        padded = [rows * cols + -(rows * cols) % 16 for rows, cols in shapes]
        pieces = self.split(array.new_empty(sum(padded)), padded)
        return [piece.as_strided(shape, (shape[1], 1)) for piece, shape in zip(pieces, shapes, strict=True)]

    def matmul(self, a: Any, b: Any, bias: Tensor | None, dtype: str, decoded: str = "float32") -> Tensor:
        if is_tracing() or dispatch_modes() or type(a.data) is not Tensor or type(b.data) is not Tensor:
            parts = [part for side in (a, b) for part in (side.data, side._buffer, side.global_scale)]
            return torch.ops.preamp.matmul(a.format._text, b.format._text, *parts, bias, dtype)  # type: ignore[no-any-return]
        product = gemm.scaled_product(a, b, self.dtype(dtype), bias)
        if product is not None:
            return product
        # Scales that are powers of two leave every value exact in bfloat16, whose GEMM is far faster.
        exact = a.format.scale_rounding is not None and b.format.scale_rounding is not None
        narrow = exact and dtype == "bfloat16" and bias is None and a.data.is_cuda
        return super().matmul(a, b, bias, dtype, dtype if narrow else decoded)  # type: ignore[no-any-return]

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        with torch.autocast(left.device.type, enabled=False):
            return left @ right


framework = Torch()


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.function, roles, reads, sizes = inputs
    ctx.roles = roles_of(ctx.function, roles)
    ctx.differentiable = _native.function(ctx.function).name == "forward" and "data" not in ctx.roles.news
    if not ctx.differentiable:
        return
    arguments = ctx.roles.arguments(reads, sizes=sizes) | dict(zip(ctx.roles.news, output, strict=True))
    ctx.mark_non_differentiable(*(arguments[name] for name in ("mean", "inverse_rms") if name in ctx.roles.news))
    named = zip(ctx.roles.reads, reads, strict=True)
    ctx.wanted = {name: _gradients.like(tensor) for name, tensor in named if tensor.requires_grad}
    saved = _gradients.to_save(arguments)
    ctx.names = tuple(saved)
    ctx.save_for_backward(*saved.values())


def _differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    if not ctx.differentiable:
        raise RuntimeError("quantizing and backward passes have no gradient; call them under torch.no_grad()")
    if torch.is_grad_enabled():
        raise RuntimeError(SECOND_DERIVATIVE)
    given = {name: grad.resolve_neg() for name, grad in zip(ctx.roles.news, grads, strict=True)}
    saved = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
    found = _gradients.gradients(framework, ctx.function, saved, given["out"], given.get("residual_out"), ctx.wanted)
    return None, None, [found.get(name) for name in ctx.roles.reads], None


torch.library.register_autograd("preamp::call", _differentiate, setup_context=_save)
