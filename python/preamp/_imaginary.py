"""Row-major arrays with addresses but no memory, which is all that checking, planning and compiling need."""

from collections.abc import Sequence
from typing import Any

from preamp import _native
from preamp._arrays import ALIGNED, aligned_strides, row_major_strides


def imagine(index: int, shape: Sequence[int], dtype: str, gpu: int | None, layout: str = "") -> Any:
    """The description of an array that overlaps none with another index."""
    strides = aligned_strides(shape) if layout == ALIGNED else row_major_strides(shape)
    return _native.description((1 + index) << 48, dtype, gpu, shape, strides)
