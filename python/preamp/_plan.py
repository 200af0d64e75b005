"""What a call needs that follows from its options and its inputs' shape, worked out once."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch._C._dynamo import guards

from preamp import _native
from preamp._checks import require_floating, require_type
from preamp._options import (
    Extended,
    Format,
    Hadamard,
    as_format,
    as_rotation,
    columnwise_options,
    format_options,
    rotation_options,
)
from preamp._quantized import Quantized, aligned_strides, allocated, claim_quantized

Inputs = tuple[Any, ...]  # the first few of _native.INPUT_NAMES
NO_QUANTIZED = (None, None, None)


class Recipe:
    """A call's options, as a plan of the C++ library."""

    def __init__(
        self,
        call: str,
        rotate: Hadamard | Extended | int | None,
        quantize: Any,
        dependent_launch: str,
        sm_margin: int,
        backend: str,
        *own_options: Any,
    ) -> None:
        """`own_options` are those of `_norm_options`, a gate's activation, or whether `hadamard` inverts."""
        require_type("dependent_launch", dependent_launch, str, "a name")
        require_type("backend", backend, str, "a name")
        require_type("sm_margin", sm_margin, Integral, "an integer")
        if not 0 <= sm_margin < 2**31:
            raise ValueError(f"sm_margin must be at least 0 and less than the GPU's multiprocessors, got {sm_margin}")
        options: dict[str, Any] = {
            "dependent_launch": dependent_launch,
            "sm_margin": int(sm_margin),
            "backend": backend,
        }
        self.call = call
        if call in ("rms_norm", "layer_norm"):
            options.update(_norm_options(*own_options), norm=call)
        elif call == "glu":
            require_type("activation", own_options[0], str, "a name")
            options.update(activation=own_options[0])
        self.dims: tuple[int, ...] = options.get("dims", ())
        self.inverse = call == "hadamard" and bool(own_options[0])
        self.rotation: Hadamard | None = None
        self.column_rotation: Hadamard | None = None
        own_matrix = False
        if isinstance(rotate, Extended):
            rotate, own_matrix, columnwise = rotate
            options.update(columnwise_options(columnwise), extended=True)
            self.column_rotation = None if isinstance(columnwise, bool) else as_rotation(columnwise)
        if own_matrix:
            options.update(rotation_options(Hadamard(), self.inverse))
        elif rotate is not None or call == "hadamard":
            self.rotation = as_rotation(rotate)
            options.update(rotation_options(self.rotation, self.inverse))
        self.format: Format | None = as_format(quantize) if quantize is not None or call == "quantize" else None
        if self.format is not None:
            options.update(format_options(self.format))
        self.describe, self.launch, self.describe_backward, self.launch_backward = _native.make_plan(options)


_cached_recipe = functools.lru_cache(maxsize=1024, typed=True)(Recipe)


def recipe_of(options: tuple[Any, ...]) -> Recipe:
    try:
        hash(options)
    except TypeError:
        return Recipe(*options)
    return _cached_recipe(*options)


def _norm_options(
    dims: Any,
    zero_centered: bool,
    eps: float = 0.0,
    dtype: torch.dtype | None = None,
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
        "dtype": None if dtype is None else str(require_floating(dtype)).removeprefix("torch."),
        "round_before_weight": bool(round_before_weight),
        "gate_activation": gate_activation,
        "gate_position": gate_position,
    }


class Plan:
    """A recipe on an x of one shape and layout. Each `new_` member allocates that output, if there is one."""

    def __init__(self, recipe: Recipe, inputs: Inputs, scale: Any, extras: tuple[Any, ...] = ()) -> None:
        x = inputs[0]
        outputs = _native.Outputs.read(recipe.describe(*extras, scale, *inputs))
        self.recipe, self.launch, self.format, self.inverse = recipe, recipe.launch, recipe.format, recipe.inverse
        self.shape = x.shape
        self.dtypes = [None if tensor is None else tensor.dtype for tensor in inputs]
        self.gpu = x.get_device()
        # A norm's results have the layout of x.
        self.strides = torch.empty_like(x, device="meta").stride() if recipe.dims and not x.is_contiguous() else None
        self.new_result, self.new_sum = (self.allocator(spec, self.strides) for spec in outputs[:2])
        self.new_data, self.new_scales, self.new_global_scale, self.new_workspace, self.new_statistic = map(
            self.allocator, outputs[2:7]
        )
        copy = outputs.columnwise_data
        self.new_column_data = copy and self.allocator(copy, aligned_strides(copy[0]))
        self.new_column_scales = self.allocator(outputs.columnwise_scales)
        self.columnwise: Quantized | None = None
        self.group_offsets: torch.Tensor | None = None
        self.rotation: Hadamard | torch.Tensor | None = recipe.rotation
        if self.format is not None and recipe.rotation is not None and recipe.rotation.block is None:
            self.rotation = dataclasses.replace(recipe.rotation, block=x.shape[-1])
        self.current_gpu: Callable[[], int] = torch._C._cuda_getDevice if x.is_cuda else lambda: -1
        self.backward_plans: dict[object, Any] = {}  # by the strides of what was normalized
        if x.is_cuda:
            _native.load_compiler()

    def with_extras(self, tensors: tuple[Any, ...], out: Any) -> "Plan":
        """A copy for one call, whose launch has the tensors of an extended recipe and a column-wise copy to fill."""
        copy = None
        if self.format is not None and self.new_column_data is not None:
            copy = getattr(out, "columnwise", None)
            if copy is None:
                copy = allocated(self.format, self.new_column_data, self.new_column_scales, self.new_global_scale)
            else:
                claim_quantized("out.columnwise", copy, self.format)
        bound = Plan.__new__(Plan)
        bound.__dict__ = self.__dict__.copy()
        bound.launch = functools.partial(self.launch, *tensors, *(copy._tensors()[:3] if copy else NO_QUANTIZED))
        bound.columnwise, bound.group_offsets = copy, tensors[2]
        if tensors[0] is not None:
            bound.rotation = tensors[0]
        return bound

    def allocator(self, spec: _native.Spec | None, strides: Sequence[int] | None = None) -> Any:
        """The allocator of PyTorch's compiled code: a fifth of the time of `torch.empty`. It uses the current GPU."""
        if spec is None:
            return None
        shape, dtype = spec
        if strides is None:
            strides = [1] * len(shape)
            for axis in reversed(range(len(shape) - 1)):
                strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
        allocate = getattr(guards, "_empty_strided_cuda" if self.gpu >= 0 else "_empty_strided_cpu")
        return functools.partial(allocate, shape, tuple(strides), dtype)
