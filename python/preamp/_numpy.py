"""NumPy's arrays. They are described, since DLPack refuses those of ml_dtypes."""

import contextlib
import functools
from typing import Any

import numpy as np

from preamp import _native
from preamp._arrays import ALIGNED, Arguments, Array, New, aligned_strides
from preamp._checks import dtype_name
from preamp._described import Described

_name_of = functools.cache(dtype_name)


class NumPy(Described):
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
        if not getattr(super().claim(name, array).flags, "writeable", True):
            raise ValueError(f"{name} must be writeable")
        return array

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

    def _describe(self, argument: Any) -> Any:
        if not isinstance(argument, self.namespace.ndarray):
            return argument
        address, gpu = self._locate(argument)
        strides = [stride // argument.itemsize for stride in argument.strides]
        return _native.description(address, _name_of(argument.dtype), gpu, argument.shape, strides)

    def _locate(self, array: Array) -> tuple[int, int | None]:
        return array.ctypes.data, None

    def _allocating_on(self, device: Any) -> Any:
        if device not in (None, "cpu"):
            raise ValueError(f"device must be the CPU for NumPy, got {device!r}")
        return contextlib.nullcontext()


framework = NumPy()
