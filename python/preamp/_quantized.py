"""Quantized data with its scales."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from preamp import _native
from preamp._checks import check_tensor, require_floating, require_type
from preamp._options import Columnwise, Format, Hadamard, as_format, columnwise_options, format_options

_TRANSPOSED_LAYOUTS = ("column_major", "packed_ue8m0")


class Quantized:
    """Values that are about `data * scales * global_scale`.

    `rotation` is the one applied before quantizing, and `inverse_rotation` whether it was applied backwards.
    `unquantized` and `columnwise` hold the values that were quantized and their quantized transpose, if the call asked
    for them. `group_offsets` are those that it was given.
    """

    data: Tensor
    format: Format
    global_scale: Tensor | None = None
    rotation: Hadamard | Tensor | None = None
    inverse_rotation: bool = False
    unquantized: Tensor | None = None
    columnwise: "Quantized | None" = None
    group_offsets: Tensor | None = None
    _buffer: Tensor  # the scales, with the layout's padding

    def __init__(
        self,
        data: Tensor,
        scales: Tensor,
        format: Format | str,
        global_scale: Tensor | None = None,
        *,
        group_offsets: Tensor | None = None,
    ) -> None:
        """Wraps tensors that are laid out like those of `Quantized.empty`, without copying them.

        Codes may come as uint8, and swizzled scales in any contiguous shape.
        """
        tensors = {"data": data, "scales": scales, "global_scale": global_scale, "group_offsets": group_offsets}
        for name, tensor in tensors.items():
            if tensor is not None or name in ("data", "scales"):
                check_tensor(name, tensor)
        self._wrap(data, scales, as_format(format), global_scale, group_offsets, padded=False)

    @classmethod
    def empty(
        cls,
        shape: Sequence[int],
        format: Format | str,
        *,
        device: torch.device | str | None = None,
        columnwise: Columnwise = False,
        groups: int = 0,
    ) -> "Quantized":
        """Uninitialised storage for a tensor of this shape, to pass as `out` to a call with these options."""
        format = as_format(format)
        quantized = cls._allocate(shape, format, device, groups)
        if columnwise is not False:
            options = {**format_options(format), **columnwise_options(columnwise)}
            copy_shape = _native.columnwise_shape(options, tuple(shape))
            quantized.columnwise = cls._allocate(copy_shape, format, device, 0, aligned=True)
        return quantized

    @property
    def shape(self) -> torch.Size:
        """In elements; `data` has two FP4 elements in each of its own."""
        shape = self.data.shape
        return torch.Size((*shape[:-1], shape[-1] * 2)) if self.format.element == "e2m1" and shape else shape

    @property
    def scales(self) -> Tensor:
        """Decode scales, in the layout that `format` names."""
        if self.format.layout in _TRANSPOSED_LAYOUTS:
            return self._buffer.t()[: None if self.group_offsets is not None else math.prod(self.data.shape[:-1])]
        if self.format.layout == "row_padded":
            return self._buffer[:, : -(-self.data.shape[-1] // 128)]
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
            increment_version(out)
        _dequantizer(self.format)(*self._tensors(), out)
        return out

    def to_layout(self, layout: str) -> "Quantized":
        """The same data with its scales in another layout; those of a column-wise copy too."""
        format = dataclasses.replace(self.format, layout=layout)
        if self.format.scale_rounding != format.scale_rounding:
            raise ValueError(f"scales must be known to be powers of two for {layout}: quantize with a scale_rounding")
        return self if format == self.format else self._relabelled(format)

    def __repr__(self) -> str:
        return (
            f"Quantized(shape={tuple(self.shape)}, {self.format}, rotation={self.rotation}, device={self.data.device})"
        )

    @classmethod
    def _allocate(
        cls, shape: Sequence[int], format: Format, device: Any, groups: int, aligned: bool = False
    ) -> "Quantized":
        require_type("groups", groups, int, "an integer")
        specs = _specs(format, tuple(shape), groups)
        quantized = cls.__new__(cls)
        quantized.format = format
        quantized.data, quantized._buffer, *global_scale = (
            torch.empty(size, dtype=dtype, device=device)
            for size, dtype in filter(None, (specs.data, specs.scales, specs.global_scale))
        )
        quantized.global_scale = global_scale[0] if global_scale else None
        if aligned and (strides := aligned_strides(specs.data[0])) != quantized.data.stride():
            quantized.data = quantized.data.new_empty_strided(specs.data[0], strides)
        return quantized

    def _wrap(
        self, data: Tensor, scales: Tensor, format: Format, global_scale: Any, group_offsets: Any, padded: bool
    ) -> "Quantized":
        """`padded` says that `scales` are the whole buffer, even in a layout whose scales are a view of it."""
        self.data, self.format, self.global_scale, self.group_offsets = data, format, global_scale, group_offsets
        specs = self._specs(format)
        self.data, scales = _typed(data, specs.data[1]), _typed(scales, specs.scales[1])
        if format.layout.startswith("swizzled") and scales.is_contiguous():
            scales = scales.view(-1)
        is_view = format.layout in _TRANSPOSED_LAYOUTS or (
            format.layout == "row_padded" and scales.shape != specs.scales[0]
        )
        self._buffer = self._padded(scales, specs.scales[0]) if is_view and not padded else scales
        _native.check_quantized(format_options(format), *self._tensors())
        return self

    def _tensors(self) -> tuple[Any, ...]:
        return self.data, self._buffer, self.global_scale, self.group_offsets

    def _specs(self, format: Format) -> Any:
        return _specs(format, tuple(self.shape), 0 if self.group_offsets is None else self.group_offsets.numel())

    def _relabelled(self, format: Format) -> "Quantized":
        if self.data.is_cuda:
            _native.load_compiler()
        result = copy.copy(self)
        shape, dtype = self._specs(format).scales
        result.format, result._buffer = format, self._buffer.new_empty(shape, dtype=dtype)
        _converter(self.format, format)(*self._tensors(), result._buffer)
        result.columnwise = self.columnwise and self.columnwise._relabelled(format)
        return result

    def _padded(self, scales: Tensor, padded: tuple[int, ...]) -> Tensor:
        """The buffer that `scales` are a view of."""
        self._buffer = torch.empty(padded, device="meta")
        shape, strides = tuple(self.scales.shape), self.scales.stride()
        room = scales.untyped_storage().nbytes() // scales.itemsize - int(scales.storage_offset())
        steps_agree = all(n <= 1 or a == b for n, a, b in zip(shape, scales.stride(), strides, strict=False))
        if scales.shape != shape or (scales.numel() > 0 and not steps_agree) or room < math.prod(padded):
            raise ValueError(
                f"scales must have shape {shape} and strides {strides} in a buffer of {math.prod(padded)} elements, "
                f"got shape {tuple(scales.shape)} and strides {scales.stride()} in {room}"
            )
        return scales.as_strided(padded, self._buffer.stride())


def to_mxfp8(quantized: Quantized) -> Quantized:
    """Relabels FP8 whose 1x128 or 128x128 scales are powers of two, and any column-wise copy. The data is shared."""
    require_type("quantized", quantized, Quantized, "a preamp.Quantized")
    format = quantized.format
    if format.name not in ("fp8_1x128", "fp8_128x128"):
        raise ValueError(f"quantized must be fp8_1x128 or fp8_128x128, got {format.name}")
    return quantized._relabelled(Format("mxfp8", element=format.element, scale_rounding=format.scale_rounding))


def aligned_strides(shape: Sequence[int]) -> tuple[int, int]:
    """Of a column-wise copy, whose rows start on a sector of memory whatever the row count was."""
    return max(shape[1] + -shape[1] % 32, 1), 1


def allocated(
    format: Format, new_data: Callable[[], Tensor], new_scales: Callable[[], Tensor], new_global_scale: Any
) -> Quantized:
    """From a plan's allocators, which need no checks."""
    quantized = Quantized.__new__(Quantized)
    quantized.format, quantized.data, quantized._buffer = format, new_data(), new_scales()
    quantized.global_scale = new_global_scale and new_global_scale()
    return quantized


def claim_quantized(name: str, out: Any, format: Format | None) -> Quantized:
    require_type(name, out, Quantized, "a preamp.Quantized in a call that quantizes")
    if out.format is not format and out.format != format:
        raise ValueError(f"{name} must have the format {format}, got {out.format}")
    increment_version((out.data, out._buffer))
    claimed: Quantized = out
    return claimed


def _typed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.view(dtype) if tensor.dtype is torch.uint8 and dtype.itemsize == 1 else tensor


@functools.lru_cache(maxsize=4096)
def _specs(format: Format, shape: tuple[int, ...], groups: int) -> Any:
    return _native.Outputs.read(_native.describe_quantized(format_options(format), shape, groups))


@functools.cache
def _dequantizer(format: Format) -> Callable[..., None]:
    return _native.make_dequantizer(format_options(format))


@functools.cache
def _converter(source: Format, target: Format) -> Callable[..., None]:
    return _native.make_converter(format_options(source), format_options(target))
