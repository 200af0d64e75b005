"""Frameworks whose arrays go to the C++ library as descriptions, and not through DLPack."""

import abc
from collections.abc import Sequence
from typing import Any

from preamp import _native
from preamp._arrays import Arguments, Array, Framework, New


class Described(Framework):
    def claim(self, name: str, array: Any) -> Array:
        self.check(name, array)
        return array

    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        native = _native.function(function)
        filled = {
            name: self._allocate(value, arguments) if type(value) is New else value for name, value in arguments.items()
        }
        described = {name: self._describe(value) for name, value in filled.items()}
        if (floats := native.attempt(*described.values())) is not None:
            workspace = self._allocate(New((floats,), "float32"), arguments)
            described["workspace"] = self._describe(workspace)
            native.launch(*described.values())
        return filled

    @abc.abstractmethod
    def _allocate(self, new: New, arguments: Arguments) -> Array: ...

    @abc.abstractmethod
    def _describe(self, argument: Any) -> Any:
        """Of an array. Anything else is returned as it is."""
