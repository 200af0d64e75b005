"""Immutable descriptions of a quantized format and of a rotation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

from torch import Tensor

from preamp import _native
from preamp._checks import require_type

_ELEMENT_DTYPES = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e2m1": "float4_e2m1fn_x2", "int8": "int8"}
_ELEMENT_NAMES = {dtype: name for name, dtype in _ELEMENT_DTYPES.items()}


@dataclass(frozen=True, init=False)
class Format:
    """A quantized format, with its defaults spelled out: `layout="gemm"` becomes the layout that cuBLAS takes."""

    name: str
    element: str
    layout: str
    scale_rounding: str | None
    square_blocks: bool = False

    def __init__(
        self,
        name: str,
        *,
        element: str | None = None,
        layout: str = "gemm",
        scale_rounding: str | None = None,
        square_blocks: bool = False,
    ) -> None:
        require_type("format", name, str, "a name or a preamp.Format")
        require_type("element", element, (str, type(None)), "a name or None")
        require_type("layout", layout, str, "a name")
        require_type("scale_rounding", scale_rounding, (str, type(None)), "a name or None")
        if element is not None and element.lower() not in _ELEMENT_DTYPES:
            raise ValueError(f"element must be one of {', '.join(_ELEMENT_DTYPES)}; got {element!r}")
        vars(self).update(
            name=name,
            element=element and element.lower(),
            layout=layout,
            scale_rounding=scale_rounding,
            square_blocks=bool(square_blocks),
        )
        name, dtype, layout, scale_rounding, square = _native.resolve_format(format_options(self))
        vars(self).update(
            name=name, element=_ELEMENT_NAMES[dtype], layout=layout, scale_rounding=scale_rounding, square_blocks=square
        )


def format_options(format: Format) -> _native.Options:
    return {
        "format": format.name,
        "element": _ELEMENT_DTYPES.get(format.element),
        "layout": format.layout,
        "scale_rounding": format.scale_rounding,
        "square_blocks": format.square_blocks,
    }


def as_format(format: Format | str) -> Format:
    return format if isinstance(format, Format) else Format(format)


@dataclass(frozen=True, init=False)
class Hadamard:
    """A rotation of each `block` elements of a row (None: the whole row) by a Hadamard matrix.

    `signs`, +1 or -1 for each position of a block, are applied first; they are read once, here. `gain` replaces
    1 / sqrt(block). A size that is no power of two is a small matrix times a Sylvester one: `family` ("fht" or
    "quarot") says whose small matrices to take, and `factor` which order, if not the family's choice.
    """

    block: int | None
    signs: tuple[int, ...] | None
    gain: float | None
    family: str
    factor: int | None

    def __init__(
        self,
        block: int | None = None,
        *,
        signs: Tensor | Sequence[int] | None = None,
        gain: float | None = None,
        family: str = "fht",
        factor: int | None = None,
    ) -> None:
        require_type("rotation", block, (Integral, type(None)), "a block size, a preamp.Hadamard, a matrix or None")
        require_type("gain", gain, (Real, type(None)), "a number or None")
        require_type("family", family, str, "a name")
        if block is not None and block not in range(1, 2**63):
            raise ValueError(f"rotation must have a positive block size, got {block}")
        require_type("factor", factor, (Integral, type(None)), "the order of a small matrix, or None")
        if factor is not None and factor not in range(1, 2**63):
            raise ValueError(f"factor must be positive, got {factor}")
        vars(self).update(
            block=None if block is None else int(block),
            signs=None if signs is None else _read_signs(signs),
            gain=None if gain is None else float(gain),
            family=family.lower(),
            factor=None if factor is None else int(factor),
        )
        _native.make_plan(rotation_options(self, inverse=False))

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """Kept, since every call looks its rotation up. It has no strings, whose hashes differ between processes."""
        return hash((self.block or 0, self.signs or (), self.gain or 0, self.factor or 0))


Rotation = Hadamard | Tensor | int


Columnwise = Hadamard | int | bool


class Extended(NamedTuple):
    """Stands for the rotation among the options of a call that has more tensors than most."""

    rotate: Hadamard | int | None
    own_matrix: bool  # which the options must not keep alive
    columnwise: Columnwise


def _read_signs(signs: Any) -> tuple[int, ...]:
    values = signs.tolist() if hasattr(signs, "tolist") else signs
    if not isinstance(values, Sequence) or not values or any(value not in (1, -1) for value in values):
        raise ValueError(f"signs must be a vector of +1 and -1, got {signs!r}")
    return tuple(int(value) for value in values)


def rotation_options(rotation: Hadamard, inverse: bool) -> _native.Options:
    return {
        "block": rotation.block,
        "signs": rotation.signs or (),
        "gain": rotation.gain,
        "inverse": inverse,
        "family": rotation.family,
        "factor": rotation.factor,
    }


def as_rotation(rotation: Hadamard | int | None) -> Hadamard:
    return rotation if isinstance(rotation, Hadamard) else Hadamard(rotation)


def columnwise_options(columnwise: Columnwise) -> _native.Options:
    if isinstance(columnwise, bool):
        return {"columnwise": {}} if columnwise else {}
    require_type("columnwise", columnwise, (Hadamard, Integral), "True, False, a block size or a preamp.Hadamard")
    return {"columnwise": rotation_options(as_rotation(columnwise), inverse=False)}
