"""Turns a call's options into a plan of the C++ library, once."""

import dataclasses
import functools
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from preamp import _native
from preamp._checks import require_floating, require_type
from preamp._options import Format, Hadamard, as_format, as_rotation, format_options, rotation_options

_SHAPES_KEPT = 4096


class Plan:
    """A recipe, and the outputs that it has had for each shape."""

    def __init__(
        self,
        call: str,
        rotate: Hadamard | int | None,
        quantize: Any,
        dependent_launch: str,
        own_option: Any = None,
        zero_centered: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`own_option` is a norm's eps, a gate's activation, or whether `hadamard` inverts."""
        require_type("dependent_launch", dependent_launch, str, "a name")
        options: dict[str, object] = {"dependent_launch": dependent_launch}
        if call in ("rms_norm", "layer_norm"):
            require_type("eps", own_option, Real, "a number")
            name = None if dtype is None else str(require_floating(dtype)).removeprefix("torch.")
            options.update(norm=call, eps=float(own_option), zero_centered=bool(zero_centered), dtype=name)
        elif call == "glu":
            require_type("activation", own_option, str, "a name")
            options.update(activation=own_option)
        self.inverse = call == "hadamard" and bool(own_option)
        self.rotation = as_rotation(rotate) if rotate is not None or call == "hadamard" else None
        if self.rotation is not None:
            options.update(rotation_options(self.rotation, self.inverse))
        self.format: Format | None = as_format(quantize) if quantize is not None or call == "quantize" else None
        if self.format is not None:
            options.update(format_options(self.format))
        self._describe, self.launch = _native.make_plan(options)
        self.input_names = ("gate", "up") if call == "glu" else ("x", "residual")
        self.shapes: dict[object, tuple[_native.Outputs, Hadamard | None]] = {}

    def learn(self, key: object, x: Tensor, *other_inputs: Any) -> tuple[_native.Outputs, Hadamard | None]:
        """Checks inputs of a new shape. Returns their outputs, and the rotation with its block size filled in."""
        outputs = _native.Outputs.read(self._describe(x, *other_inputs))
        rotation = self.rotation
        if rotation is not None and rotation.block is None:
            rotation = dataclasses.replace(rotation, block=x.shape[-1])
        if x.is_cuda:
            _native.load_compiler()
        if len(self.shapes) >= _SHAPES_KEPT:
            self.shapes.clear()
        self.shapes[key] = outputs, rotation
        return outputs, rotation


cached_plan = functools.lru_cache(maxsize=1024, typed=True)(Plan)
