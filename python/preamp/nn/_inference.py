"""The modules of a converted model."""

from typing import Any

import torch
from torch import Tensor

from preamp._calls import glu, quantize, rms_norm
from preamp._matmul import matmul
from preamp._options import Format, Hadamard
from preamp._quantized import Quantized, unchecked
from preamp.nn._norm_linear import orthonormal_rotation, weight_format

_PARTS = ("codes", "scales", "global_scale")


class QuantizedLinear(torch.nn.Module):
    """A linear layer for inference, with `rotate` folded into its weight. It takes a tensor or a `Quantized`."""

    bias: Tensor | None
    result_like: Tensor

    def __init__(self, linear: torch.nn.Linear, format: Format, rotate: Hadamard | int | None = None) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.format, self.weight_format = format, weight_format(format)
        self.rotation = orthonormal_rotation(rotate, linear.in_features)
        # In float32, so that a rotated weight is rounded only once.
        weights = quantize(linear.weight.detach().float(), self.weight_format, rotate=self.rotation)
        parts = (weights.data, weights._buffer, weights.global_scale)
        self.dtypes = [None if part is None else part.dtype for part in parts]
        # As integers, which Module.to(dtype) leaves alone.
        for name, part in zip(_PARTS, parts, strict=True):
            self.register_buffer(name, part if part is None else part.view(getattr(torch, f"int{8 * part.itemsize}")))
        self.register_buffer("result_like", linear.weight.detach().new_empty(0), persistent=False)
        self.bias = linear.bias

    def input_options(self) -> dict[str, Any]:
        """The keywords with which a call gives this layer's input."""
        return {"rotate": self.rotation, "quantize": self.format}

    def forward(self, x: Tensor | Quantized) -> Any:
        if not isinstance(x, Quantized):
            x = quantize(x, self.format, rotate=self.rotation)
        stored = zip(_PARTS, self.dtypes, strict=True)
        weights = unchecked(self.weight_format, *[dtype and getattr(self, name).view(dtype) for name, dtype in stored])
        weights.rotation = self.rotation
        return matmul(x, weights, bias=self.bias, dtype=self.result_like.dtype)

    def extra_repr(self) -> str:
        rotation = "" if self.rotation is None else f", rotate={self.rotation.block}"
        return f"{self.in_features}, {self.out_features}, format={self.format.name}{rotation}"


class FusedNorm(torch.nn.Module):
    """An RMSNorm with these keywords, which may make its result the input of a QuantizedLinear."""

    def __init__(self, weight: torch.nn.Parameter, **options: Any) -> None:
        super().__init__()
        self.weight, self.options = weight, options

    def forward(self, x: Tensor) -> Any:
        return rms_norm(x, self.weight, **self.options)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, format={self.options['quantize'].name}" if "quantize" in self.options else ""


class FusedGatedMLP(torch.nn.Module):
    def __init__(self, gate: QuantizedLinear, up: QuantizedLinear, down: QuantizedLinear, activation: str) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj, self.activation = gate, up, down, activation

    def forward(self, x: Tensor | Quantized) -> Any:
        options = self.down_proj.input_options()
        return self.down_proj(glu(self.gate_proj(x), self.up_proj(x), activation=self.activation, **options))

    def extra_repr(self) -> str:
        return f"activation={self.activation}"
