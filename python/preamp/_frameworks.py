"""Finds the framework that an array belongs to. JAX and CuPy are loaded by their first array."""

import importlib
from typing import Any

import numpy as np

from preamp import _numpy
from preamp._arrays import Framework
from preamp._tracing import HAS_TORCH

if HAS_TORCH:
    from torch import Tensor

    from preamp._torch.framework import framework as torch_framework

_MODULES = {"torch": "_torch.framework", "numpy": "_numpy", "cupy": "_cupy", "jax": "_jax"}


def find_framework(array: Any) -> Framework | None:
    if HAS_TORCH and isinstance(array, Tensor):
        return torch_framework
    if isinstance(array, np.ndarray):
        return _numpy.framework
    for kind in type(array).__mro__:
        package = kind.__module__.partition(".")[0].removesuffix("lib")
        if package in ("cupy", "jax") and hasattr(array, "shape"):
            return framework_named(package)
    return getattr(array, "preamp_framework", None)


def framework_of(name: str, array: Any) -> Framework:
    framework = find_framework(array)
    if framework is None:
        raise TypeError(f"{name} must be a torch.Tensor, or an array of NumPy, CuPy or JAX; got {type(array).__name__}")
    return framework


def framework_named(name: str) -> Framework:
    if not isinstance(name, str) or name.lower() not in _MODULES:
        raise ValueError(f"framework must be one of {', '.join(_MODULES)}; got {name!r}")
    if HAS_TORCH and name == "torch":
        return torch_framework
    framework: Framework = importlib.import_module(f"preamp.{_MODULES[name.lower()]}").framework
    return framework
