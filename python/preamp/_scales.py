"""Calls on scales alone: the 128x4 layout, and delayed scaling's history."""

import functools
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from torch import Tensor

from preamp import _native
from preamp._checks import check_tensor, claim, require_type
from preamp._options import Format, as_format, format_options


def swizzle_scales(scales: Tensor | Sequence[Tensor], *, columnwise: bool = False) -> Any:
    """One-byte scales of shape [rows, blocks], or [blocks, rows] if `columnwise`, in the flat 128x4 layout.

    A list gives a list, from one launch. Its tensors are parts of one buffer.
    """
    parts = _as_list(scales)
    if not parts:
        return []
    try:
        sizes = [_swizzled_bytes(part.shape, columnwise) for part in parts]
        buffer = parts[0].new_empty(sum(sizes))
        _native.swizzle(bool(columnwise), buffer, *parts)
    except (AttributeError, RuntimeError, BufferError):
        # Checking each beforehand would double the time of a long list.
        for part in parts:
            check_tensor("scales", part)
        raise
    return buffer if isinstance(scales, Tensor) else list(buffer.unsafe_split_with_sizes(sizes))


def unswizzle_scales(
    scales: Tensor | Sequence[Tensor], rows: int | Sequence[int], cols: int | Sequence[int], *, columnwise: bool = False
) -> Any:
    """The matrices of shape [rows, cols] that `swizzle_scales` took. For a list, each size is one for all or a list."""
    parts = _as_list(scales)
    shapes = list(zip(_sizes("rows", rows, len(parts)), _sizes("cols", cols, len(parts)), strict=True))
    if not parts:
        return []
    for part, shape in zip(parts, shapes, strict=True):
        check_tensor("scales", part)
        if shape[0] * shape[1] > part.numel():
            raise ValueError(f"scales must have room for shape {list(shape)}, got {part.numel()} elements")
    padded = [height * width + -(height * width) % 16 for height, width in shapes]
    pieces = parts[0].new_empty(sum(padded)).unsafe_split_with_sizes(padded)
    plain = [piece.as_strided(shape, (shape[1], 1)) for piece, shape in zip(pieces, shapes, strict=True)]
    _native.unswizzle(bool(columnwise), *parts, *plain)
    return plain[0] if isinstance(scales, Tensor) else plain


def update_scales(
    history: Tensor, scale: Tensor, format: Format | str = "fp8_tensor", *, margin: int = 0, most_recent: bool = False
) -> None:
    """Delayed scaling's step, in place. `history` is [length] or [length, tensors]; calls take its first row as `amax`.

    Each decode scale maps the largest finite entry, or the `most_recent`, to 2^-margin of the format's range; with none
    that is positive it stays. Then the oldest entry goes, and the first row is zero.
    """
    require_type("margin", margin, Integral, "an integer")
    claim("history", history)
    claim("scale", scale)
    if history.is_cuda:
        _native.load_compiler()
    _updater(as_format(format), max(min(int(margin), 2**30), -(2**30)), bool(most_recent))(history, scale)


@functools.cache
def _updater(format: Format, margin: int, most_recent: bool) -> Callable[..., None]:
    return _native.make_updater({**format_options(format), "margin": margin, "most_recent": most_recent})


@functools.lru_cache(maxsize=4096)
def _swizzled_bytes(shape: tuple[int, ...], columnwise: bool) -> int:
    return _native.swizzled_bytes(tuple(shape[::-1] if columnwise else shape))


def _as_list(scales: Any) -> Sequence[Tensor]:
    require_type("scales", scales, (Tensor, list, tuple), "a tensor or a list of tensors")
    parts: Sequence[Tensor] = (scales,) if isinstance(scales, Tensor) else scales
    if parts:
        check_tensor("scales", parts[0])
        if parts[0].is_cuda:
            _native.load_compiler()
    return parts


def _sizes(name: str, sizes: Any, count: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes] * count
    if len(listed) != count:
        raise ValueError(f"{name} must have a size for each of the {count} tensors, got {len(listed)}")
    for size in listed:
        require_type(name, size, (int, Integral), "an integer or a list of them")
        if not 0 <= size <= 2**30:
            raise ValueError(f"{name} must be between 0 and 2^30, got {size}")
    return [int(size) for size in listed]
