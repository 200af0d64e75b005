"""Checks of what only Python can see: the types of objects, and autograd."""

import torch
from torch import Tensor
from torch.autograd.graph import increment_version


def require_type(name: str, value: object, kind: type | tuple[type, ...], expected: str) -> None:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(f"{name} must be {expected}, got {type(value).__name__}")


def require_floating(dtype: torch.dtype) -> torch.dtype:
    if dtype not in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
        raise TypeError(f"dtype must be float32, float16, bfloat16 or float64, got {dtype!r}")
    return dtype


def check_tensor(name: str, tensor: object, differentiable: bool = False) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
    if not differentiable and tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"{name} requires a gradient, which this call cannot give it; use torch.no_grad()")
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} must be a strided tensor, got {tensor.layout}")
    if tensor.is_neg():
        raise TypeError(f"{name} must not be a lazily negated view; call resolve_neg() on it")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ValueError(f"{name} must be on the CPU or a CUDA device, got {tensor.device}")


def claim(name: str, tensor: Tensor) -> Tensor:
    """Tells autograd that the caller's tensor changes, in case a backward pass has saved it."""
    check_tensor(name, tensor)
    increment_version(tensor)
    return tensor
