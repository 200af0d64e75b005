"""The functions of fast-hadamard-transform. They are not normalized, and `scale` multiplies the result.

A width that is not the factor times a large enough power of two is extended with zeros, and the result is cut back to
it. That map is not orthogonal, so `preamp.hadamard` refuses such widths.
"""

import functools

from torch import Tensor
from torch.nn.functional import pad

from preamp import Hadamard, hadamard
from preamp._torch.checks import check_tensor
from preamp._tracing import is_tracing

__all__ = [
    "hadamard_transform",
    "hadamard_transform_12N",
    "hadamard_transform_20N",
    "hadamard_transform_28N",
    "hadamard_transform_40N",
]


def hadamard_transform(x: Tensor, scale: float = 1.0) -> Tensor:
    return _transform(x, scale, 1)


def hadamard_transform_12N(x: Tensor, scale: float = 1.0) -> Tensor:
    return _transform(x, scale, 12)


def hadamard_transform_20N(x: Tensor, scale: float = 1.0) -> Tensor:
    return _transform(x, scale, 20)


def hadamard_transform_28N(x: Tensor, scale: float = 1.0) -> Tensor:
    return _transform(x, scale, 28)


def hadamard_transform_40N(x: Tensor, scale: float = 1.0) -> Tensor:
    return _transform(x, scale, 40)


def _rotation(width: int, scale: float, factor: int) -> tuple[Hadamard, int]:
    """And the zeros that extend a row to its size. Extending a Sylvester matrix further would change nothing."""
    size = 1 if factor == 1 else 4 * factor
    while size < width:
        size *= 2
    return Hadamard(size, gain=scale, factor=factor), size - width


_cached_rotation = functools.lru_cache(maxsize=256)(_rotation)


def _transform(x: Tensor, scale: float, factor: int) -> Tensor:
    check_tensor("x", x, differentiable=True)
    if x.ndim == 0:
        raise ValueError("x must have at least one axis, got a scalar")
    if scale == 0:
        return _transform(x * 0, 1.0, factor)
    rotation, zeros = (_rotation if is_tracing() else _cached_rotation)(x.shape[-1], float(scale), factor)
    result: Tensor = hadamard(pad(x, (0, zeros)), rotation)[..., :-zeros] if zeros else hadamard(x, rotation)
    return result
