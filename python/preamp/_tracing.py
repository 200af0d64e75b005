"""Lets torch.compile trace code that asks the C++ library about options and shapes."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

try:
    from torch.compiler import is_dynamo_compiling as is_tracing

    HAS_TORCH = True
except ImportError:
    HAS_TORCH = False

    def is_tracing() -> bool:
        return False


__all__ = ["HAS_TORCH", "constant", "is_concrete", "is_tracing"]

Result = TypeVar("Result")


def is_concrete(*sizes: Any) -> bool:
    """Whether comparing these sizes would tie no trace to their values."""
    return not is_tracing() and "SymInt" not in [type(size).__name__ for size in sizes]


def constant(function: Callable[..., Result]) -> Callable[..., Result]:
    """Caches a pure function of literals, which gives a literal. A trace runs it, and guards on its arguments."""
    cached = functools.lru_cache(maxsize=1024, typed=True)(function)

    def folded(*arguments: Any) -> Result:
        try:
            return cached(*arguments)
        except TypeError:  # an argument has no hash, or the function will say again what is wrong with it
            return function(*arguments)

    # What torch.compiler.assume_constant_result does, without the second that it takes to import the compiler.
    folded._dynamo_marked_constant = True  # type: ignore[attr-defined]

    def call(*arguments: Any) -> Result:
        return folded(*(_specialized(arguments) if is_tracing() else arguments))

    return call


def _specialized(value: Any) -> Any:
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, (tuple, list)):
        return tuple(_specialized(part) for part in value)
    return guard_scalar(value) if isinstance(value, (int, float)) else value
