"""NumPy's arrays. They go to the C++ library as descriptions, since DLPack refuses those of ml_dtypes."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from preamp import _native
from preamp._arrays import ALIGNED, Arguments, Array, Framework, New, aligned_strides
from preamp._checks import dtype_name

_name_of = functools.cache(dtype_name)


class NumPy(Framework):
    namespace: Any = np

    def check(self, name: str, array: Any, differentiable: bool = False) -> None:
        if not isinstance(array, self.namespace.ndarray) or hasattr(array, "mask"):
            raise TypeError(f"{name} must be a {self.namespace.__name__}.ndarray, got {type(array).__name__}")
        if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
            raise TypeError(
                f"{name} must have this machine's byte order and strides of whole elements, "
                f"got {array.dtype.str} with strides of {array.strides} bytes"
            )

    def claim(self, name: str, array: Any) -> Array:
        self.check(name, array)
        if not getattr(array.flags, "writeable", True):
            raise ValueError(f"{name} must be writeable")
        return array

    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        native, kind = _native.function(function), self.namespace.ndarray
        anchor = next(value for value in (arguments.get("x"), *arguments.values()) if isinstance(value, kind))
        filled, described = dict(arguments), dict(arguments)
        with self._running_beside(anchor, native):
            for name, value in arguments.items():
                if type(value) is New:
                    value = filled[name] = self._allocate(value, arguments)
                if isinstance(value, kind):
                    described[name] = self._describe(value)
            if (floats := native.workspace(*described.values())) is not None:
                workspace = self.namespace.empty(floats, "float32")
                described["workspace"] = self._describe(workspace)
            native.launch(*described.values())
        return filled

    def empty(self, new: New, device: Any) -> Array:
        with self._allocating_on(device):
            return self._allocate(new, {})

    def _allocate(self, new: New, arguments: Arguments) -> Array:
        dtype = self.dtype(new.dtype)
        if new.layout == ALIGNED:
            return self.namespace.empty((new.shape[0], aligned_strides(new.shape)[0]), dtype)[:, : new.shape[1]]
        if new.layout:
            return self.namespace.empty_like(self.namespace.asarray(arguments[new.layout]), dtype)
        return self.namespace.empty(new.shape, dtype)

    def _describe(self, array: Array) -> Any:
        address, gpu = self._locate(array)
        strides = [stride // array.itemsize for stride in array.strides]
        return _native.description(address, _name_of(array.dtype), gpu, array.shape, strides)

    def _locate(self, array: Array) -> tuple[int, int | None]:
        return array.ctypes.data, None

    def _allocating_on(self, device: Any) -> Any:
        if device not in (None, "cpu"):
            raise ValueError(f"device must be the CPU for NumPy, got {device!r}")
        return contextlib.nullcontext()

    def _running_beside(self, array: Array, function: _native.Function) -> Any:
        return contextlib.nullcontext()


framework = NumPy()
