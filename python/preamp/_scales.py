"""Calls on scales alone: the 128x4 layout, and delayed scaling's history."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from preamp import _native
from preamp._arrays import Array, Framework, New
from preamp._checks import dtype_name, require_type
from preamp._frameworks import framework_of
from preamp._options import Format, as_format
from preamp._tracing import constant, is_concrete, is_tracing

_MOST_SWIZZLED_BYTES = 2**40
# By whether the matrices are column-wise.
_SWIZZLE, _UNSWIZZLE = (
    [_native.function_text(name, _native.option("transposed", each)) for each in (False, True)]
    for name in ("swizzle", "unswizzle")
)


def swizzle_scales(scales: Array | Sequence[Array], *, columnwise: bool = False) -> Any:
    """One-byte scales of shape [rows, blocks], or [blocks, rows] if `columnwise`, in the flat 128x4 layout.

    A list gives a list, from one launch. Its tensors are parts of one buffer.
    """
    parts = scales if isinstance(scales, (list, tuple)) else [scales]
    if not parts:
        return []
    arrays = framework_of("scales", parts[0])
    # Checking each one would double the time of a long list. The C++ library checks what is in them.
    for part in parts if len(set(map(type, parts))) > 1 else parts[:1]:
        arrays.check("scales", part)
    sizes = [_swizzled_bytes(part.shape, columnwise) for part in parts]
    total = sum(sizes)
    if not is_tracing() and type(total) is int and total > _MOST_SWIZZLED_BYTES:
        raise ValueError(f"scales must have at most 2^40 elements with their padding, got {total}")
    arguments = {"out": New((total,), dtype_name(parts[0].dtype)), **_numbered("scales", parts)}
    buffer = arrays.launch(_SWIZZLE[1 if columnwise else 0], arguments)["out"]
    return arrays.split(buffer, sizes) if parts is scales else buffer


def unswizzle_scales(
    scales: Array | Sequence[Array], rows: int | Sequence[int], cols: int | Sequence[int], *, columnwise: bool = False
) -> Any:
    """The matrices of shape [rows, cols] that `swizzle_scales` took. For a list, each size is one for all or a list."""
    parts = scales if isinstance(scales, (list, tuple)) else [scales]
    shapes = list(zip(_sizes("rows", rows, len(parts)), _sizes("cols", cols, len(parts)), strict=True))
    if not parts:
        return []
    arrays = framework_of("scales", parts[0])
    for part, shape in zip(parts, shapes, strict=True):
        arrays.check("scales", part)
        if is_concrete(*shape, *part.shape) and shape[0] * shape[1] > math.prod(part.shape):
            raise ValueError(f"scales must have room for shape {list(shape)}, got shape {list(part.shape)}")
    results = _numbered("out", arrays.matrices_like(parts[0], shapes))
    filled = arrays.launch(_UNSWIZZLE[1 if columnwise else 0], {**_numbered("scales", parts), **results})
    plain = [filled[name] for name in results]
    return plain if parts is scales else plain[0]


def update_scales(
    history: Array, scale: Array, format: Format | str = "fp8_tensor", *, margin: int = 0, most_recent: bool = False
) -> None:
    """Delayed scaling's step, in place. `history` is [length] or [length, tensors]; calls take its first row as `amax`.

    Each decode scale maps the largest finite entry, or the `most_recent`, to 2^-margin of the format's range; with none
    that is positive it stays. Then the oldest entry goes, and the first row is zero.
    """
    require_type("margin", margin, Integral, "an integer")
    arrays: Framework = framework_of("history", history)
    options = (
        _native.option("margin", max(min(int(margin), 2**30), -(2**30))),
        _native.option("most_recent", bool(most_recent)),
    )
    arguments = {"history": arrays.claim("history", history), "scale": arrays.claim("scale", scale)}
    arrays.launch(_native.function_text("update", as_format(format)._text, *options), arguments, tuple(arguments))


def _swizzled_bytes(shape: Sequence[int], columnwise: bool) -> int:
    """Or 0 for a shape that the C++ library will refuse."""
    if len(shape) != 2:
        return 0
    rows, blocks = shape[::-1] if columnwise else shape
    return (rows + 127) // 128 * ((blocks + 3) // 4) * 512


def _numbered(name: str, values: Sequence[Any]) -> dict[str, Any]:
    return {name: values[0]} if len(values) == 1 else dict(zip(_names(name, len(values)), values, strict=True))


@constant
def _names(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}[{index}]" for index in range(count))


def _sizes(name: str, sizes: Any, count: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes] * count
    if len(listed) != count:
        raise ValueError(f"{name} must have a size for each of the {count} tensors, got {len(listed)}")
    if not is_concrete(*listed):
        return listed
    for size in listed:
        require_type(name, size, (int, Integral), "an integer or a list of them")
        if not 0 <= size <= 2**30:
            raise ValueError(f"{name} must be between 0 and 2^30, got {size}")
    return [int(size) for size in listed]
