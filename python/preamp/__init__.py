"""Residual add, norm, Hadamard rotation and quantization in one pass over memory."""

from preamp import nn
from preamp._backward import layer_norm_backward, rms_norm_backward
from preamp._calls import glu, hadamard, layer_norm, quantize, rms_norm
from preamp._options import Format, Hadamard
from preamp._quantized import Quantized, to_mxfp8
from preamp._scales import swizzle_scales, unswizzle_scales, update_scales
from preamp._storage import load, save

__all__ = [
    "Format",
    "Hadamard",
    "Quantized",
    "glu",
    "hadamard",
    "layer_norm",
    "layer_norm_backward",
    "load",
    "nn",
    "quantize",
    "rms_norm",
    "rms_norm_backward",
    "save",
    "swizzle_scales",
    "to_mxfp8",
    "unswizzle_scales",
    "update_scales",
]
