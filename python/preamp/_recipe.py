"""A call's options, checked and spelled out for the C++ library."""

import functools
import json
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from preamp import _native
from preamp._checks import floating_name, require_type
from preamp._options import Columnwise, Format, Hadamard, as_format, as_rotation, column_rotation, columnwise_text
from preamp._tracing import constant, is_tracing


class Recipe:
    def __init__(
        self, call: str, rotate: Any, quantize: Any, columnwise: Columnwise | None, own_matrix: bool, *options: Any
    ) -> None:
        """`options` are those of `_first_stages`. Unless `columnwise` is None, its functions are extended."""
        self.call = call
        self.first_stages, self.dims, self.inverse = _first_stages(call, *options)
        self.format: Format | None = as_format(quantize) if quantize is not None or call == "quantize" else None
        self.rotation: Hadamard | None = None
        self.column_rotation: Hadamard | None = None
        self.quantizer: tuple[str, ...] = () if self.format is None else (self.format._text,)
        texts = [self.first_stages]
        if columnwise is not None:
            self.column_rotation = column_rotation(columnwise)
            self.quantizer += (columnwise_text(columnwise),)
            texts.append('{"extended": true}')
        if own_matrix:
            texts.append(Hadamard()._text)
        elif rotate is not None or call == "hadamard":
            self.rotation = as_rotation(rotate)
            texts.append(self.rotation._text)
        self.forward = _native.function_text("forward", *texts, *self.quantizer)
        self.backward = _native.function_text("backward", self.forward)


_cached_recipe = functools.lru_cache(maxsize=1024, typed=True)(Recipe)


def recipe_of(options: tuple[Any, ...], columnwise: Columnwise | None = None, own_matrix: bool = False) -> Recipe:
    """`options` are a call's name, rotation, format, and the rest of a Recipe's. `columnwise` makes it extended."""
    arguments = (options[0], None if own_matrix else options[1], options[2], columnwise, own_matrix, *options[3:])
    if is_tracing():
        return Recipe(*arguments)
    try:
        return _cached_recipe(*arguments)
    except TypeError:  # an option has no hash, or this will say again what is wrong with it
        return Recipe(*arguments)


def input_names(call: str) -> tuple[str, ...]:
    return _native.GLU_INPUT_NAMES if call == "glu" else _native.INPUT_NAMES


@constant
def _first_stages(
    call: str, dependent_launch: str, sm_margin: int, backend: str, *own_options: Any
) -> tuple[str, tuple[int, ...], bool]:
    """Their text, a norm's axes, and whether a rotation is inverted.

    `own_options` are those of `_norm_options`, a gate's activation, or whether `hadamard` inverts.
    """
    require_type("dependent_launch", dependent_launch, str, "a name")
    require_type("backend", backend, str, "a name")
    require_type("sm_margin", sm_margin, Integral, "an integer")
    if not 0 <= sm_margin < 2**31:
        raise ValueError(f"sm_margin must be at least 0 and less than the GPU's multiprocessors, got {sm_margin}")
    options: dict[str, Any] = {
        "dependent_launch": dependent_launch,
        "sm_margin": int(sm_margin),
        "backend": backend.lower(),
        "inverse": call == "hadamard" and bool(own_options[0]),
    }
    if call in ("rms_norm", "layer_norm"):
        options.update(_norm_options(*own_options), norm=call)
    elif call == "glu":
        require_type("activation", own_options[0], str, "a name")
        options.update(activation=own_options[0])
    return json.dumps(options), options.get("dims", ()), options["inverse"]


def _norm_options(
    dims: Any,
    zero_centered: bool,
    eps: float = 0.0,
    dtype: Any = None,
    round_before_weight: bool = False,
    gate_activation: str = "silu",
    gate_position: str = "after",
) -> _native.Options:
    require_type("eps", eps, Real, "a number")
    require_type("gate_activation", gate_activation, str, "a name")
    require_type("gate_position", gate_position, str, "a name")
    axes = dims if isinstance(dims, Sequence) else (dims,)
    for axis in axes:
        require_type("dims", axis, Integral, "an axis or a sequence of axes")
        if abs(axis) >= 2**63:
            raise ValueError(f"dims must name axes of x, got {dims!r}")
    return {
        "dims": tuple(map(int, axes)),
        "zero_centered": bool(zero_centered),
        "eps": float(eps),
        "dtype": None if dtype is None else floating_name(dtype),
        "round_before_weight": bool(round_before_weight),
        "gate_activation": gate_activation,
        "gate_position": gate_position,
    }
