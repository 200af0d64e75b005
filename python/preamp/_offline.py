"""Arrays on a GPU that is not there. A call on them only puts its kernels in the cache."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from preamp import _native
from preamp._arrays import Arguments, New
from preamp._described import Described
from preamp._imaginary import imagine


class OfflineArray:
    def __init__(self, framework: "Offline", new: New, description: Any) -> None:
        self.preamp_framework, self.shape, self.dtype, self.description = framework, new.shape, new.dtype, description


class Offline(Described):
    def __init__(self, gpu: int, records: bool) -> None:
        """`gpu` is one of the library's `offline_gpus`. If it `records`, forward calls save their statistics."""
        self._gpu, self._records = gpu, records
        self._indices = itertools.count()
        self.last_launch: tuple[str, Arguments] = ("", {})

    def check(self, name: str, array: Any, differentiable: bool = False) -> None:
        if not isinstance(array, OfflineArray):
            raise TypeError(f"{name} must be a tensor, got {array!r}")

    def records(self, inputs: Iterable[Any], could: bool) -> bool:
        return self._records and could

    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        _native.function(function).load_gpu_libraries()
        self.last_launch = function, super().launch(function, arguments, written)
        return self.last_launch[1]

    def empty(self, new: New, device: Any = None) -> OfflineArray:
        return OfflineArray(self, new, imagine(next(self._indices), new.shape, new.dtype, self._gpu, new.layout))

    def _allocate(self, new: New, arguments: Arguments) -> OfflineArray:
        return self.empty(new)

    def _describe(self, argument: Any) -> Any:
        return getattr(argument, "description", argument)
