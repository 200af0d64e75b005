"""What a call needs that follows from its options and its inputs' shape, worked out once."""

import dataclasses
import functools
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import guards

from preamp import _native
from preamp._checks import require_floating, require_type
from preamp._options import Format, Hadamard, as_format, as_rotation, format_options, rotation_options


class Recipe:
    """A call's options, as a plan of the C++ library."""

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
        self.describe, self.launch = _native.make_plan(options)


class Plan:
    """A recipe on inputs of one shape. Each `new_` member allocates that output, or is None if there is none."""

    def __init__(self, recipe: Recipe, x: Tensor, *other_inputs: Any) -> None:
        outputs = _native.Outputs.read(recipe.describe(x, *other_inputs))
        self.new_result, self.new_sum, self.new_data, self.new_scales, self.new_global_scale, self.new_workspace = (
            _allocator(spec, x.is_cuda) for spec in outputs
        )
        self.launch, self.format, self.inverse = recipe.launch, recipe.format, recipe.inverse
        self.rotation = recipe.rotation
        if self.rotation is not None and self.rotation.block is None:
            self.rotation = dataclasses.replace(self.rotation, block=x.shape[-1])
        self.gpu = x.get_device()
        self.current_gpu: Callable[[], int] = torch._C._cuda_getDevice if x.is_cuda else lambda: -1
        if x.is_cuda:
            _native.load_compiler()


def _allocator(spec: _native.Spec | None, on_gpu: bool) -> Any:
    """The allocator of PyTorch's compiled code: a fifth of the time of `torch.empty`. It uses the current GPU."""
    if spec is None:
        return None
    shape, dtype = spec
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    allocate = getattr(guards, "_empty_strided_cuda" if on_gpu else "_empty_strided_cpu")
    return functools.partial(allocate, shape, tuple(strides), dtype)
