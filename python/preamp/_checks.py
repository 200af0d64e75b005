"""Checks of what only Python can see: the types of objects."""

from typing import Any

_FLOATING = ("float32", "float16", "bfloat16", "float64")


def require_type(name: str, value: object, kind: type | tuple[type, ...], expected: str) -> None:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(f"{name} must be {expected}, got {type(value).__name__}")


def dtype_name(dtype: Any) -> str:
    """Of a dtype of any framework, or of a scalar type such as `numpy.float16`."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def floating_name(dtype: Any) -> str:
    name = dtype_name(dtype).lower()
    if name not in _FLOATING:
        raise TypeError(f"dtype must be float32, float16, bfloat16 or float64, got {dtype!r}")
    return name
