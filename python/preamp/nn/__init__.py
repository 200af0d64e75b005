"""PyTorch modules."""

from preamp.nn._convert import Conversion, convert
from preamp.nn._norm_linear import NormLinear
from preamp.nn._norms import LayerNorm, RMSNorm

__all__ = ["Conversion", "LayerNorm", "NormLinear", "RMSNorm", "convert"]
