"""The norms of flashinfer.norm. Like those, they record no gradient; unlike those, they round as preamp's calls do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from preamp import Format, layer_norm, rms_norm
from preamp._quantized import unchecked
from preamp._torch.checks import check_tensor

__all__ = [
    "fused_add_rmsnorm",
    "fused_add_rmsnorm_quant",
    "gemma_fused_add_rmsnorm",
    "gemma_rmsnorm",
    "layernorm",
    "layernorm_quant",
    "rmsnorm",
    "rmsnorm_quant",
]

_FORMATS = {
    torch.float8_e4m3fn: Format("fp8_tensor", element="e4m3"),
    torch.float8_e5m2: Format("fp8_tensor", element="e5m2"),
}


def rmsnorm(
    input: Tensor, weight: Tensor, eps: float = 1e-6, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    return _normalize(rms_norm, input, weight, eps, enable_pdl, out=out)


def gemma_rmsnorm(
    input: Tensor, weight: Tensor, eps: float = 1e-6, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    return _normalize(rms_norm, input, weight, eps, enable_pdl, out=out, zero_centered=True)


def fused_add_rmsnorm(
    input: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6, enable_pdl: bool | None = None
) -> None:
    _normalize(rms_norm, input, weight, eps, enable_pdl, out=input, **_adding_to(residual))


def gemma_fused_add_rmsnorm(
    input: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6, enable_pdl: bool | None = None
) -> None:
    _normalize(rms_norm, input, weight, eps, enable_pdl, out=input, zero_centered=True, **_adding_to(residual))


def rmsnorm_quant(
    out: Tensor, input: Tensor, weight: Tensor, scale: Tensor | float, eps: float = 1e-6, enable_pdl: bool | None = None
) -> None:
    _normalize(rms_norm, input, weight, eps, enable_pdl, **_quantizing_to(out, scale))


def fused_add_rmsnorm_quant(
    out: Tensor,
    input: Tensor,
    residual: Tensor,
    weight: Tensor,
    scale: Tensor | float,
    eps: float = 1e-6,
    enable_pdl: bool | None = None,
) -> None:
    _normalize(rms_norm, input, weight, eps, enable_pdl, **_adding_to(residual), **_quantizing_to(out, scale))


def layernorm(input: Tensor, gemma: Tensor, beta: Tensor, eps: float = 1e-6) -> Tensor:
    return _normalize(layer_norm, input, gemma, eps, None, bias=beta)


def layernorm_quant(
    out: Tensor,
    input: Tensor,
    gemma: Tensor,
    beta: Tensor,
    scale: Tensor | float,
    eps: float = 1e-6,
    enable_pdl: bool | None = None,
) -> None:
    _normalize(layer_norm, input, gemma, eps, enable_pdl, bias=beta, **_quantizing_to(out, scale))


def _normalize(
    norm: Callable[..., Tensor], input: Tensor, weight: Tensor, eps: float, enable_pdl: bool | None, **options: Any
) -> Tensor:
    # Switching gradients off takes as long as the call, and a server has them off already.
    if torch.is_grad_enabled():
        with torch.no_grad():
            return _normalize(norm, input, weight, eps, enable_pdl, **options)
    return norm(
        input, weight, eps=eps, dependent_launch="wait" if enable_pdl is None or enable_pdl else "off", **options
    )


def _adding_to(residual: Tensor) -> dict[str, Any]:
    check_tensor("residual", residual, differentiable=True)
    return {"residual": residual, "residual_out": residual}


def _quantizing_to(out: Tensor, scale: Tensor | float) -> dict[str, Any]:
    check_tensor("out", out)
    if out.dtype not in _FORMATS:
        raise TypeError(f"out must be float8_e4m3fn or float8_e5m2, got {out.dtype}")
    if scale is None:
        raise TypeError("scale must be a number or a one-element tensor, got None")
    format = _FORMATS[out.dtype]
    scale_copy = out.new_empty((), dtype=torch.float32)
    return {"quantize": format, "scale": scale, "out": unchecked(format, out, scale_copy, None)}
