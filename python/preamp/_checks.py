"""Checks of what only Python can see: the types of objects, and autograd."""

import torch
from torch import Tensor


def require_type(name: str, value: object, kind: type | tuple[type, ...], expected: str) -> None:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(f"{name} must be {expected}, got {type(value).__name__}")


def check_tensors(**tensors: object) -> None:
    """Explains why a tensor cannot be used. None stands for one that is absent."""
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(f"{name} requires a gradient, but preamp has no backward pass; use torch.no_grad()")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise TypeError(f"{name} must be a strided tensor, got a sparse or nested one")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise ValueError(f"{name} must be on the CPU or a CUDA device, got {tensor.device}")
