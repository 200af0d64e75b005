"""Runs a native function on real tensors."""

import functools

import torch
import torch.distributed as dist
from torch import Tensor

from preamp import _native
from preamp._arrays import ALIGNED, Arguments, New, aligned_strides
from preamp._torch.checks import check_tensor


def allocate(new: New, arguments: Arguments, anchor: Tensor) -> Tensor:
    dtype = getattr(torch, new.dtype)
    if new.layout == ALIGNED:
        return anchor.new_empty_strided(new.shape, aligned_strides(new.shape), dtype=dtype)
    if new.layout:
        return torch.empty_like(arguments[new.layout], dtype=dtype)
    return anchor.new_empty(new.shape, dtype=dtype)


def anchor_of(arguments: Arguments) -> Tensor:
    """The tensor whose device the others must share."""
    if arguments.get("x") is not None:
        return arguments["x"]  # type: ignore[no-any-return]
    for value in arguments.values():
        if isinstance(value, Tensor):
            return value
    raise TypeError("a launch must have a tensor, got none")


def launch(function: str, arguments: Arguments, news: list[str]) -> Arguments:
    """Fills `arguments` in. `news` are the names of those to allocate."""
    native, anchor = _native.function(function), anchor_of(arguments)
    if anchor.is_cuda:
        native.load_gpu_libraries()
    for name in news:
        arguments[name] = allocate(arguments[name], arguments, anchor)
    groups = arguments.get("amax_group")
    if groups is not None:
        arguments["amax_group"] = None
    try:
        if (floats := native.attempt(*arguments.values())) is not None:
            workspace = arguments["workspace"] = anchor.new_empty(floats, dtype=torch.float32)
            if groups is not None:
                arguments["amax_group"] = functools.partial(_reduce_words, groups, workspace)
            native.launch(*arguments.values())
    except (RuntimeError, BufferError):
        # PyTorch could not export a tensor; say which.
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                check_tensor(name, value, differentiable=True)
        raise
    if groups is not None and arguments["amax"] is not None:
        _reduce_words(groups, arguments["amax"], 0, 1)
    return arguments


def _reduce_words(groups: str, floats: Tensor, start: int, end: int) -> None:
    """As integers, magnitudes keep their order, and a NaN stays above them all."""
    from torch._C._distributed_c10d import _resolve_process_group

    words = floats.view(-1)[start:end].view(torch.int32)
    for name in groups.split(","):
        dist.all_reduce(words, dist.ReduceOp.MAX, _resolve_process_group(name))  # type: ignore[arg-type]
