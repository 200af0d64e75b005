"""Quantized data with its scales."""

import math
from collections.abc import Sequence
from typing import Any

from preamp import _native
from preamp._arrays import Arguments, Array, Framework, New
from preamp._checks import dtype_name, floating_name, require_type
from preamp._frameworks import framework_named, framework_of
from preamp._options import Columnwise, Format, Hadamard, as_format, columnwise_text
from preamp._shapes import quantized_results
from preamp._tracing import is_tracing

_TRANSPOSED_LAYOUTS = ("column_major", "packed_ue8m0")
_ARRAYS = ("data", "_buffer", "global_scale", "group_offsets", "unquantized", "columnwise")


class Quantized:
    """Values that are about `data * scales * global_scale`.

    `rotation` is the one applied before quantizing, and `inverse_rotation` whether it was applied backwards.
    `unquantized` and `columnwise` hold the values that were quantized and their quantized transpose, if the call asked
    for them. `group_offsets` are those that it was given.
    """

    data: Array
    format: Format
    global_scale: Array | None = None
    rotation: Hadamard | Array | None = None
    inverse_rotation: bool = False
    unquantized: Array | None = None
    columnwise: "Quantized | None" = None
    group_offsets: Array | None = None
    _buffer: Array  # the scales, with the layout's padding

    def __init__(
        self,
        data: Array,
        scales: Array,
        format: Format | str,
        global_scale: Array | None = None,
        *,
        group_offsets: Array | None = None,
    ) -> None:
        """Wraps tensors that are laid out like those of `Quantized.empty`, without copying them.

        Codes may come as uint8, and swizzled scales in any contiguous shape.
        """
        self._wrap(data, scales, as_format(format), global_scale, group_offsets, padded=False)

    @staticmethod
    def empty(
        shape: Sequence[int],
        format: Format | str,
        *,
        device: Any = None,
        columnwise: Columnwise = False,
        groups: int = 0,
        framework: str = "torch",
    ) -> "Quantized":
        """Uninitialised storage for a tensor of this shape, to pass as `out` to a call with these options."""
        require_type("groups", groups, int, "an integer")
        format, arrays = as_format(format), framework_named(framework)
        results = quantized_results((format._text, columnwise_text(columnwise)), shape, groups)
        return assembled(format, {name: arrays.empty(new, device) for name, new in results.items()})

    @property
    def shape(self) -> Any:
        """In elements; `data` has two FP4 elements in each of its own."""
        shape = self.data.shape
        return shape[:-1] + (shape[-1] * 2,) if self.format.element == "e2m1" and len(shape) > 0 else shape  # noqa: RUF005

    @property
    def scales(self) -> Array:
        """Decode scales, in the layout that `format` names."""
        if self.format.layout in _TRANSPOSED_LAYOUTS:
            return self._buffer[:, : self._line_length()].T
        return self._buffer[:, : self._line_length()] if self.format.layout == "row_padded" else self._buffer

    def dequantize(self, dtype: Any = "float32", *, out: Array | None = None) -> Array:
        """`data * scales * global_scale`, in `dtype` or written to `out`. It does not undo the rotation."""
        arrays = framework_of("data", self.data)
        if out is None:
            return self._launch(arrays, "dequantize", New(tuple(self.shape), floating_name(dtype)))
        if arrays.claim("out", out).shape != self.shape:
            raise ValueError(f"out must have shape {list(self.shape)}, got {list(out.shape)}")
        return self._launch(arrays, "dequantize", out)

    def to_layout(self, layout: str) -> "Quantized":
        """The same data with its scales in another layout; those of a column-wise copy too."""
        format = self.format._replace(layout=layout)
        if self.format.scale_rounding != format.scale_rounding:
            raise ValueError(f"scales must be known to be powers of two for {layout}: quantize with a scale_rounding")
        return self if format == self.format else self._relabelled(format)

    def __repr__(self) -> str:
        device = getattr(self.data, "device", None)
        return f"Quantized(shape={tuple(self.shape)}, {self.format}, rotation={self.rotation}, device={device})"

    def _wrap(
        self, data: Array, scales: Array, format: Format, global_scale: Any, group_offsets: Any, padded: bool
    ) -> "Quantized":
        """`padded` says that `scales` are the whole buffer, even in a layout whose scales are a view of it."""
        arrays = framework_of("data", data)
        given = {"data": data, "scales": scales, "global_scale": global_scale, "group_offsets": group_offsets}
        for name, array in given.items():
            if array is not None or name == "scales":
                arrays.check(name, array)
        self.data, self.format, self.global_scale, self.group_offsets = data, format, global_scale, group_offsets
        expected = self._results(format)
        self.data, scales = _typed(arrays, data, expected["data"]), _typed(arrays, scales, expected["scales"])
        if format.layout.startswith("swizzled"):
            scales = arrays.flat(scales)
        shape = expected["scales"].shape
        is_view = format.layout in _TRANSPOSED_LAYOUTS or (format.layout == "row_padded" and scales.shape != shape)
        self._buffer = self._padded(arrays, scales, shape) if is_view and not padded else scales
        if not is_tracing():
            arrays.launch(_native.function_text("check", format._text), self._arguments())
        return self

    def _padded(self, arrays: Framework, scales: Array, shape: tuple[int, ...]) -> Array:
        """The buffer that `scales` are a view of."""
        transposed = self.format.layout in _TRANSPOSED_LAYOUTS
        lines = (shape[0], shape[1] if self.group_offsets is not None else self._line_length())
        expected = lines[::-1] if transposed else lines
        if tuple(scales.shape) != expected:
            raise ValueError(f"scales must have shape {expected}, got {tuple(scales.shape)}")
        return arrays.buffer_of(scales.T if transposed else scales, shape)

    def _line_length(self) -> Any:
        """Of the buffer's rows, without their padding."""
        if self.format.layout == "row_padded":
            return (self.data.shape[-1] + 127) // 128
        return None if self.group_offsets is not None else math.prod(self.data.shape[:-1])

    def _arguments(self) -> Arguments:
        return {
            "data": self.data,
            "scales": self._buffer,
            "global_scale": self.global_scale,
            "group_offsets": self.group_offsets,
        }

    def _results(self, format: Format) -> dict[str, New]:
        groups = 0 if self.group_offsets is None else math.prod(self.group_offsets.shape)
        return quantized_results((format._text,), self.shape, groups)

    def _launch(self, arrays: Framework, name: str, out: Any, *options: str) -> Array:
        function = _native.function_text(name, self.format._text, *options)
        return arrays.launch(function, {**self._arguments(), "out": out}, () if type(out) is New else ("out",))["out"]

    def _relabelled(self, format: Format, scales: New | None = None) -> "Quantized":
        result = unflatten(*flatten(self)[::-1])
        target = '{"target": ' + format._text + "}"
        scales = self._results(format)["scales"] if scales is None else scales
        result._buffer = self._launch(framework_of("data", self.data), "convert", scales, target)
        result.format = format
        if self.columnwise is not None:
            # From this one's shape, since a trace can leave its rows open but not the copy's width.
            options = (format._text, columnwise_text(self.columnwise.rotation or True))
            of_copy = quantized_results(options, self.shape, 0)["columnwise_scales"]
            result.columnwise = self.columnwise._relabelled(format, of_copy)
        return result


def to_mxfp8(quantized: Quantized) -> Quantized:
    """Relabels FP8 whose 1x128 or 128x128 scales are powers of two, and any column-wise copy. The data is shared."""
    require_type("quantized", quantized, Quantized, "a preamp.Quantized")
    format = quantized.format
    if format.name not in ("fp8_1x128", "fp8_128x128"):
        raise ValueError(f"quantized must be fp8_1x128 or fp8_128x128, got {format.name}")
    return quantized._relabelled(Format("mxfp8", element=format.element, scale_rounding=format.scale_rounding))


def unchecked(format: Format, data: Array, buffer: Array, global_scale: Array | None) -> Quantized:
    quantized = Quantized.__new__(Quantized)
    quantized.format, quantized.data, quantized._buffer, quantized.global_scale = format, data, buffer, global_scale
    return quantized


def assembled(format: Format, arguments: Arguments) -> Quantized:
    """From the arguments of a launch, with its column-wise copy."""
    quantized = unchecked(format, *[arguments.get(name) for name in _native.QUANTIZED])
    if arguments.get("columnwise_data") is not None:
        quantized.columnwise = unchecked(format, *[arguments.get(name) for name in _native.COLUMNWISE])
    return quantized


def check_format(name: str, out: Any, format: Format | None) -> Quantized:
    require_type(name, out, Quantized, "a preamp.Quantized in a call that quantizes")
    if out.format is not format and out.format != format:
        raise ValueError(f"{name} must have the format {format}, got {out.format}")
    checked: Quantized = out
    return checked


def flatten(quantized: Quantized) -> tuple[list[Any], tuple[Any, ...]]:
    """As a node of a tree: the members that are arrays or nodes, and the rest."""
    own_matrix = quantized.rotation is not None and not isinstance(quantized.rotation, Hadamard)
    names = tuple(name for name in (*_ARRAYS, *["rotation"] * own_matrix) if getattr(quantized, name) is not None)
    context = (names, quantized.format, None if own_matrix else quantized.rotation, quantized.inverse_rotation)
    return [getattr(quantized, name) for name in names], context


def unflatten(context: tuple[Any, ...], members: Any) -> Quantized:
    quantized = Quantized.__new__(Quantized)
    names, quantized.format, quantized.rotation, quantized.inverse_rotation = context
    for name, member in zip(names, members, strict=True):
        setattr(quantized, name, member)
    return quantized


def _typed(arrays: Framework, array: Array, expected: New) -> Array:
    is_byte = expected.dtype.startswith(("float8", "float4", "int8"))
    return array.view(arrays.dtype(expected.dtype)) if is_byte and dtype_name(array.dtype) == "uint8" else array
