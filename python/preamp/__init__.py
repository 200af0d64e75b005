"""Residual add, norm, Hadamard rotation and quantization in one pass over memory."""

from preamp._backward import layer_norm_backward, rms_norm_backward
from preamp._calls import glu, hadamard, layer_norm, quantize, rms_norm
from preamp._matmul import matmul
from preamp._options import Format, Hadamard
from preamp._quantized import Quantized, to_mxfp8
from preamp._scales import swizzle_scales, unswizzle_scales, update_scales
from preamp._storage import load, save
from preamp._tracing import HAS_TORCH as _HAS_TORCH

__all__ = [
    "Format",
    "Hadamard",
    "Quantized",
    "glu",
    "hadamard",
    "layer_norm",
    "layer_norm_backward",
    "load",
    "matmul",
    "quantize",
    "rms_norm",
    "rms_norm_backward",
    "save",
    "swizzle_scales",
    "to_mxfp8",
    "unswizzle_scales",
    "update_scales",
]

if _HAS_TORCH:
    from preamp import nn
    from preamp._torch import registrations as _registrations  # noqa: F401

    __all__ += ["nn"]
