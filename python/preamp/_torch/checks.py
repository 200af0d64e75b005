"""What must hold of a tensor before it crosses DLPack."""

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from preamp._tracing import is_tracing


def check_tensor(name: str, tensor: object, differentiable: bool = False) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
    if not differentiable and tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"{name} requires a gradient, which this call cannot give it; use torch.no_grad()")
    if is_tracing():
        return  # the operator is checked when it runs
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} must be a strided tensor, got {tensor.layout}")
    if tensor.is_neg():
        raise TypeError(f"{name} must not be a lazily negated view; call resolve_neg() on it")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ValueError(f"{name} must be on the CPU or a CUDA device, got {tensor.device}")


def claim(name: str, tensor: Tensor) -> Tensor:
    """Tells autograd that the caller's tensor changes, in case a backward pass has saved it."""
    check_tensor(name, tensor)
    if not is_tracing():
        increment_version(tensor)
    return tensor
