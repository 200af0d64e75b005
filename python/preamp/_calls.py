"""The public calls. Each is one pass over memory, or two if it measures a tensor-wide scale.

A call returns a tensor, or a `Quantized` if it quantizes; with `residual`, the pair of that and the sum. They share:

rotate: a block size or a `Hadamard`, applied to the result.
quantize: a format's name or a `Format`, applied last.
scale: the tensor-wide decode scale of fp8_tensor or nvfp4, as a number or a one-element tensor. By default measured.
out, residual_out: where to write the result and the sum. Either may be an input itself.
unquantized: True or a tensor, to get the values that were quantized as `Quantized.unquantized`.
dependent_launch: "wait", "release" or "off"; how the kernel may overlap its neighbours in the stream.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from preamp._options import Format, Hadamard
from preamp._quantized import Quantized
from preamp._run import run


def _check_dims(x: Tensor, dims: int | Sequence[int]) -> None:
    axes = list(dims) if isinstance(dims, Sequence) else [dims]
    if isinstance(x, Tensor) and axes not in ([-1], [x.ndim - 1]):
        raise ValueError(f"dims must name the last axis alone, got {dims!r}")


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    dtype: torch.dtype | None = None,
    rotate: Hadamard | int | None = None,
    quantize: Format | str | None = None,
    scale: Tensor | float | None = None,
    out: Tensor | Quantized | None = None,
    residual_out: Tensor | None = None,
    unquantized: Tensor | bool = False,
    dependent_launch: str = "wait",
) -> Any:
    """`h / sqrt(mean(h^2) + eps) * weight + bias` over the last axis, where h is x or `x + residual`.

    `zero_centered` multiplies by `1 + weight`. The result has `dtype`, by default x's; the sum has the residual's.
    """
    if dims != -1:
        _check_dims(x, dims)
    options = ("rms_norm", rotate, quantize, dependent_launch, eps, zero_centered, dtype)
    return run(options, x, residual, weight, bias, scale, out, residual_out, unquantized)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    dtype: torch.dtype | None = None,
    rotate: Hadamard | int | None = None,
    quantize: Format | str | None = None,
    scale: Tensor | float | None = None,
    out: Tensor | Quantized | None = None,
    residual_out: Tensor | None = None,
    unquantized: Tensor | bool = False,
    dependent_launch: str = "wait",
) -> Any:
    """`rms_norm` of the row less its mean."""
    if dims != -1:
        _check_dims(x, dims)
    options = ("layer_norm", rotate, quantize, dependent_launch, eps, zero_centered, dtype)
    return run(options, x, residual, weight, bias, scale, out, residual_out, unquantized)


def glu(
    gate: Tensor,
    up: Tensor,
    *,
    activation: str = "silu",
    rotate: Hadamard | int | None = None,
    quantize: Format | str | None = None,
    scale: Tensor | float | None = None,
    out: Tensor | Quantized | None = None,
    unquantized: Tensor | bool = False,
    dependent_launch: str = "wait",
) -> Any:
    """`activation(gate) * up`, for "silu", "gelu" or "gelu_tanh". Inputs of two dtypes give float32."""
    options = ("glu", rotate, quantize, dependent_launch, activation)
    return run(options, gate, up, None, None, scale, out, None, unquantized)


def hadamard(
    x: Tensor,
    rotation: Hadamard | int | None = None,
    *,
    inverse: bool = False,
    quantize: Format | str | None = None,
    scale: Tensor | float | None = None,
    out: Tensor | Quantized | None = None,
    unquantized: Tensor | bool = False,
    dependent_launch: str = "wait",
) -> Any:
    """Rotates the last axis, in blocks or (None) as a whole. `inverse` undoes the rotation, signs and gain included."""
    options = ("hadamard", rotation, quantize, dependent_launch, inverse)
    return run(options, x, None, None, None, scale, out, None, unquantized)


def quantize(
    x: Tensor,
    format: Format | str,
    *,
    rotate: Hadamard | int | None = None,
    scale: Tensor | float | None = None,
    out: Quantized | None = None,
    unquantized: Tensor | bool = False,
    dependent_launch: str = "wait",
) -> Quantized:
    """Quantizes along the last axis."""
    options = ("quantize", rotate, format, dependent_launch)
    result: Quantized = run(options, x, None, None, None, scale, out, None, unquantized)
    return result
