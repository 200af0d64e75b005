"""Immutable descriptions of a quantized format and of a rotation."""

import functools
import json
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from preamp import _native
from preamp._arrays import Array
from preamp._checks import require_type
from preamp._tracing import constant

_ELEMENT_DTYPES = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e2m1": "float4_e2m1fn_x2", "int8": "int8"}
_ELEMENT_NAMES = {dtype: name for name, dtype in _ELEMENT_DTYPES.items()}


class _Options:
    """Not a frozen dataclass, whose construction torch.compile cannot trace unless it is the generated one."""

    FIELDS: tuple[str, ...]
    _text: str  # the options of the C++ library, as JSON

    def _fill(self, *values: Any) -> None:
        for name, value in zip((*self.FIELDS, "_text"), values, strict=True):
            object.__setattr__(self, name, value)

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.FIELDS}

    def _replace(self, **changes: Any) -> Any:
        return type(self)(**{**self._fields(), **changes})

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **{name: state[name] for name in self.FIELDS if name in state})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Options) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._fields().items())})"


class Format(_Options):
    """A quantized format, with its defaults spelled out: `layout="gemm"` becomes the layout that cuBLAS takes."""

    FIELDS = ("name", "element", "layout", "scale_rounding", "square_blocks")
    name: str
    element: str
    layout: str
    scale_rounding: str | None
    square_blocks: bool

    def __init__(
        self,
        name: str,
        *,
        element: str | None = None,
        layout: str = "gemm",
        scale_rounding: str | None = None,
        square_blocks: bool = False,
    ) -> None:
        self._fill(*_resolved_format(name, element, layout, scale_rounding, bool(square_blocks)))


@constant
def _resolved_format(name: Any, element: Any, layout: Any, scale_rounding: Any, square: bool) -> tuple[Any, ...]:
    require_type("format", name, str, "a name or a preamp.Format")
    require_type("element", element, (str, type(None)), "a name or None")
    require_type("layout", layout, str, "a name")
    require_type("scale_rounding", scale_rounding, (str, type(None)), "a name or None")
    if element is not None and element.lower() not in _ELEMENT_DTYPES:
        raise ValueError(f"element must be one of {', '.join(_ELEMENT_DTYPES)}; got {element!r}")
    keys = ("format", "element", "layout", "scale_rounding", "square_blocks")
    given = (name, element and _ELEMENT_DTYPES[element.lower()], layout, scale_rounding, square)
    resolved = _native.library.resolve_format(dict(zip(keys, given, strict=True)))
    text = json.dumps(dict(zip(keys, resolved, strict=True)))
    name, dtype, *rest = json.loads(text).values()
    return name, _ELEMENT_NAMES[dtype], *rest, text


@functools.cache
def format_of(text: str) -> Format:
    """The one with this `_text`."""
    name, dtype, layout, scale_rounding, square = json.loads(text).values()
    return Format(
        name, element=_ELEMENT_NAMES[dtype], layout=layout, scale_rounding=scale_rounding, square_blocks=square
    )


def as_format(format: Format | str) -> Format:
    return format if isinstance(format, Format) else Format(format)


class Hadamard(_Options):
    """A rotation of each `block` elements of a row (None: the whole row) by a Hadamard matrix.

    `signs`, +1 or -1 for each position of a block, are applied first; they are read once, here. `gain` replaces
    1 / sqrt(block). A size that is no power of two is a small matrix times a Sylvester one: `family` ("fht" or
    "quarot") says whose small matrices to take, and `factor` which order, if not the family's choice.
    """

    FIELDS = ("block", "signs", "gain", "family", "factor")
    block: int | None
    signs: tuple[int, ...] | None
    gain: float | None
    family: str
    factor: int | None

    def __init__(
        self,
        block: int | None = None,
        *,
        signs: Array | Sequence[int] | None = None,
        gain: float | None = None,
        family: str = "fht",
        factor: int | None = None,
    ) -> None:
        listed = signs.tolist() if signs is not None and hasattr(signs, "tolist") else signs
        self._fill(*_checked_rotation(block, listed, gain, family, factor))

    def _spanning(self, width: int) -> "Hadamard":
        """With the size of a row, if it has none of its own."""
        if self.block is not None:
            return self
        rotation = Hadamard.__new__(Hadamard)
        rotation._fill(*_with_block(self._text, width))
        return rotation


@constant
def _checked_rotation(block: Any, signs: Any, gain: Any, family: Any, factor: Any) -> tuple[Any, ...]:
    require_type("rotation", block, (Integral, type(None)), "a block size, a preamp.Hadamard, a matrix or None")
    require_type("gain", gain, (Real, type(None)), "a number or None")
    require_type("family", family, str, "a name")
    if block is not None and not 0 < block < 2**63:
        raise ValueError(f"rotation must have a positive block size, got {block}")
    require_type("factor", factor, (Integral, type(None)), "the order of a small matrix, or None")
    if factor is not None and not 0 < factor < 2**63:
        raise ValueError(f"factor must be positive, got {factor}")
    if signs is not None and (not isinstance(signs, Sequence) or not signs or any(s not in (1, -1) for s in signs)):
        raise ValueError(f"signs must be a vector of +1 and -1, got {signs!r}")
    values = (
        None if block is None else int(block),
        None if signs is None else tuple(map(int, signs)),
        None if gain is None else float(gain),
        family.lower(),
        None if factor is None else int(factor),
    )
    options = dict(zip(Hadamard.FIELDS, values, strict=True))
    _native.library.make_plan(options)
    return *values, json.dumps(options)


@constant
def _with_block(text: str, block: int) -> tuple[Any, ...]:
    return _checked_rotation(block, *list(json.loads(text).values())[1:])


Rotation = Hadamard | Array | int
Columnwise = Hadamard | int | bool


def as_rotation(rotation: Hadamard | int | None) -> Hadamard:
    return rotation if isinstance(rotation, Hadamard) else Hadamard(rotation)


def column_rotation(columnwise: Columnwise) -> Hadamard | None:
    if isinstance(columnwise, bool):
        return None
    require_type("columnwise", columnwise, (Hadamard, Integral), "True, False, a block size or a preamp.Hadamard")
    return as_rotation(columnwise)


def columnwise_text(columnwise: Columnwise) -> str:
    rotation = column_rotation(columnwise)
    return "{}" if columnwise is False else '{"columnwise": ' + ("{}" if rotation is None else rotation._text) + "}"
