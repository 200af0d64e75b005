"""Row-major arrays with addresses but no memory, which is all that checking, planning and compiling need."""

import math
from collections.abc import Sequence
from typing import Any

from preamp import _native
from preamp._arrays import ALIGNED, aligned_strides


def imagine(index: int, shape: Sequence[int], dtype: str, gpu: int | None, layout: str = "") -> Any:
    """The description of an array that overlaps none with another index."""
    strides = aligned_strides(shape) if layout == ALIGNED else [math.prod(shape[1 + i :]) for i in range(len(shape))]
    return _native.description((1 + index) << 48, dtype, gpu, shape, strides)
