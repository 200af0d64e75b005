"""Quantized data with its scales."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from preamp import _native
from preamp._checks import check_tensor, require_floating
from preamp._options import Format, Hadamard, as_format, format_options


class Quantized:
    """Values that are about `data * scales * global_scale`.

    `rotation` is the one applied before quantizing, and `inverse_rotation` whether it was applied backwards.
    `unquantized` holds the values that were quantized, if the call asked for them.
    """

    data: Tensor
    format: Format
    global_scale: Tensor | None = None
    rotation: Hadamard | Tensor | None = None
    inverse_rotation: bool = False
    unquantized: Tensor | None = None
    _buffer: Tensor  # the scales, with the layout's padding

    def __init__(self, data: Tensor, scales: Tensor, format: Format | str, global_scale: Tensor | None = None) -> None:
        """Wraps tensors that are laid out like those of `Quantized.empty`, without copying them."""
        check_tensor("data", data)
        check_tensor("scales", scales)
        if global_scale is not None:
            check_tensor("global_scale", global_scale)
        self.data = data
        self.format = as_format(format)
        self.global_scale = global_scale
        self._buffer = self._padded(scales) if self.format.layout == "column_major" else scales

    @classmethod
    def empty(
        cls, shape: Sequence[int], format: Format | str, *, device: torch.device | str | None = None
    ) -> "Quantized":
        """Uninitialised storage for a tensor of this shape, to pass as `out`."""
        quantized = cls.__new__(cls)
        quantized.format = as_format(format)
        outputs: Any = _outputs(quantized.format, shape)
        quantized.data, quantized._buffer, *global_scale = (
            torch.empty(size, dtype=dtype, device=device)
            for size, dtype in filter(None, (outputs.data, outputs.scales, outputs.global_scale))
        )
        quantized.global_scale = global_scale[0] if global_scale else None
        return quantized

    @property
    def shape(self) -> torch.Size:
        """In elements; `data` has two FP4 elements in each of its own."""
        shape = self.data.shape
        return torch.Size((*shape[:-1], shape[-1] * 2)) if self.format.element == "e2m1" else shape

    @property
    def scales(self) -> Tensor:
        """Decode scales, in the layout that `format` names."""
        if self.format.layout == "column_major":
            return self._buffer.t()[: math.prod(self.data.shape[:-1])]
        return self._buffer

    def dequantize(self, dtype: torch.dtype = torch.float32, *, out: Tensor | None = None) -> Tensor:
        """`data * scales * global_scale`, in `dtype` or written to `out`. It does not undo the rotation."""
        if self.data.is_cuda:
            _native.load_compiler()
        if out is None:
            out = torch.empty(self.shape, dtype=require_floating(dtype), device=self.data.device)
        else:
            check_tensor("out", out)
            if out.shape != self.shape:
                raise ValueError(f"out must have shape {list(self.shape)}, got {list(out.shape)}")
            torch.autograd.graph.increment_version(out)
        _dequantizer(self.format)(self.data, self._buffer, self.global_scale, out)
        return out

    def __repr__(self) -> str:
        return (
            f"Quantized(shape={tuple(self.shape)}, {self.format}, rotation={self.rotation}, device={self.data.device})"
        )

    def _padded(self, scales: Tensor) -> Tensor:
        """The buffer that column-major `scales` are a view of."""
        spec = _outputs(self.format, self.shape).scales
        assert spec is not None
        blocks, pitch = spec[0]
        shape, strides = (math.prod(self.data.shape[:-1]), blocks), (1, pitch)
        room = scales.untyped_storage().nbytes() // scales.itemsize - int(scales.storage_offset())
        steps_agree = all(n <= 1 or a == b for n, a, b in zip(shape, scales.stride(), strides, strict=False))
        if scales.shape != shape or (scales.numel() > 0 and not steps_agree) or room < blocks * pitch:
            raise ValueError(
                f"scales must have shape {shape} and strides {strides} in a buffer of {blocks * pitch} elements, "
                f"got shape {tuple(scales.shape)} and strides {scales.stride()} in {room}"
            )
        return scales.as_strided((blocks, pitch), (pitch, 1))


def _outputs(format: Format, shape: Sequence[int]) -> _native.Outputs:
    return _native.Outputs.read(_native.describe_quantized(format_options(format), tuple(shape)))


@functools.cache
def _dequantizer(format: Format) -> Callable[..., None]:
    return _native.make_dequantizer(format_options(format))
