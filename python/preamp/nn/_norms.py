"""Modules that take the arguments and state dicts of torch.nn's."""

from typing import Any

import torch
from torch import Tensor

from preamp._calls import layer_norm, rms_norm
from preamp._checks import floating_name, require_type


class RMSNorm(torch.nn.RMSNorm):
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        """With `residual`, the pair of the sum's norm and the sum."""
        dims = _last_dims(x, self.normalized_shape)
        eps = self.eps
        if eps is None:
            eps = 2.0 ** (-52 if floating_name(x.dtype) == "float64" else -23)
        return rms_norm(x, self.weight, eps=eps, residual=residual, dims=dims)


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        """With `residual`, the pair of the sum's norm and the sum."""
        dims = _last_dims(input, self.normalized_shape)
        return layer_norm(input, self.weight, self.bias, eps=self.eps, residual=residual, dims=dims)


def _last_dims(x: Tensor, normalized_shape: tuple[int, ...]) -> tuple[int, ...]:
    """A module without weights has nothing else to check its input against."""
    require_type("the input", x, Tensor, "a torch.Tensor")
    count = len(normalized_shape)
    if x.shape[-count:] != normalized_shape:
        raise ValueError(f"the input's shape must end in {list(normalized_shape)}, got {list(x.shape)}")
    return tuple(range(-count, 0))
