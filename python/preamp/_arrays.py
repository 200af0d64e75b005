"""What preamp needs from a framework of arrays."""

import abc
import itertools
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from preamp._checks import dtype_name, require_type

Array = Any
Arguments = dict[str, Any]  # of a native function, in order: arrays, News, numbers and Nones


class New(NamedTuple):
    """An argument that is allocated for the function to fill."""

    shape: tuple[int, ...]
    dtype: str
    layout: str = ""  # row-major; ALIGNED; or the name of the argument whose order of axes it takes


ALIGNED = "aligned"  # a matrix whose rows start on a sector of memory, whatever their length


def aligned_strides(shape: Sequence[int]) -> tuple[int, int]:
    return (shape[1] + 31) // 32 * 32, 1


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = [max(size, 1) for size in shape]
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


class Framework(abc.ABC):
    namespace: Any  # its module of NumPy's functions

    @abc.abstractmethod
    def check(self, name: str, array: Any, differentiable: bool = False) -> None:
        """Raises unless this is an array that preamp can read."""

    @abc.abstractmethod
    def claim(self, name: str, array: Any) -> Array:
        """Raises unless this is an array that preamp can write."""

    @abc.abstractmethod
    def launch(self, function: str, arguments: Arguments, written: Sequence[str] = ()) -> Arguments:
        """Runs a native function, which writes the arrays so named. Returns the arguments with their News filled.

        It adds any workspace, and may change `arguments`.
        """

    def record(self, function: str, arguments: Arguments) -> Arguments:
        """A forward launch that can be differentiated. Its outputs are all News, and include its statistics."""
        return self.launch(function, arguments)

    @abc.abstractmethod
    def empty(self, new: New, device: Any) -> Array: ...

    def to_numpy(self, array: Array) -> Any:
        return np.asarray(array)

    def from_numpy(self, array: Any, device: Any) -> Array:
        return self.namespace.asarray(array, device=device)

    def dtype(self, name: str) -> Any:
        return "uint8" if name == "float4_e2m1fn_x2" else getattr(ml_dtypes, name, name)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(self.dtype(dtype))

    def records(self, inputs: Iterable[Any], could: bool) -> bool:
        """Whether a gradient must reach one of these. `could` says whether this call is able to give it one."""
        return False

    def assign(self, target: Array, values: Array) -> None:
        target[...] = values.reshape(target.shape)

    def read_scale(self, scale: Any, x: Array) -> Any:
        if not hasattr(scale, "shape") or isinstance(scale, Real):
            require_type("scale", scale, Real, "a number or a one-element tensor")
            return float(scale)
        self.check("scale", scale)
        return self.cast(scale, "float32") if dtype_name(scale.dtype) == "float64" else scale

    def name_groups(self, group: Any) -> str:
        raise TypeError("amax_group must be left out unless the tensors are PyTorch's")

    def buffer_of(self, lines: Array, shape: tuple[int, ...]) -> Array:
        """The row-major matrix of this shape that starts with `lines`, which may lack the padding of each."""
        if lines.shape != shape:
            lines = self.namespace.pad(lines, ((0, 0), (0, shape[1] - lines.shape[1])))
        return lines.reshape(-1).reshape(shape)

    def flat(self, array: Array) -> Array:
        return array.reshape(-1)

    def split(self, array: Array, sizes: list[int]) -> list[Array]:
        return [array[start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]

    def matrices_like(self, array: Array, shapes: list[tuple[int, int]]) -> list[Any]:
        """Arguments for a launch to fill."""
        return [New(shape, dtype_name(array.dtype)) for shape in shapes]

    def matmul(self, a: Any, b: Any, bias: Array | None, dtype: str, decoded: str = "float32") -> Array:
        """`a @ b.T + bias` of two Quantized, as a matrix. They are dequantized to at least `decoded`."""
        wide = "float64" if dtype == "float64" else decoded
        left = a.dequantize(wide).reshape(math.prod(a.shape[:-1]), a.shape[-1])
        product = self.product(left, b.dequantize(wide).T)
        return self.cast(product if bias is None else product + self.cast(bias, wide), dtype)

    def product(self, left: Array, right: Array) -> Array:
        return left @ right
