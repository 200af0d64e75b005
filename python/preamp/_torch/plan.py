"""What an eager call needs that follows from its options and its inputs' shape, worked out once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.autograd.graph import increment_version

from preamp import _native
from preamp._arrays import aligned_strides, row_major_strides
from preamp._forward import Inputs
from preamp._options import Format, Hadamard
from preamp._quantized import Quantized, check_format, unchecked
from preamp._recipe import Recipe

NO_COPY = (None, None, None, None)  # the column-wise copy and amax_group of an extended launch


def claim_quantized(name: str, out: Any, format: Format) -> Quantized:
    quantized = check_format(name, out, format)
    increment_version((quantized.data, quantized._buffer))
    return quantized


class Plan:
    """A recipe on an x of one shape and layout. Each `new_` member allocates that output, if there is one."""

    def __init__(self, recipe: Recipe, inputs: Inputs, scale: Any, extras: tuple[Any, ...] = ()) -> None:
        x = inputs[0]
        function = _native.function(recipe.forward)
        if x.is_cuda:
            function.load_gpu_libraries()
        outputs = function.outputs(*extras, scale, *[None] * (5 if recipe.format is None else 8), *inputs)
        self.recipe, self.launch, self.format, self.inverse = recipe, function.launch, recipe.format, recipe.inverse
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
        if self.format is not None and recipe.rotation is not None:
            self.rotation = recipe.rotation._spanning(x.shape[-1])
        self.current_gpu: Callable[[], int] = torch._C._cuda_getDevice if x.is_cuda else lambda: -1
        self.backward_plans: dict[object, Any] = {}  # by the strides of what was normalized

    def with_extras(self, tensors: tuple[Any, ...], out: Any) -> "Plan":
        """A copy for one call, whose launch has the tensors of an extended recipe and a column-wise copy to fill."""
        copy = None
        if self.format is not None and self.new_column_data is not None:
            copy = getattr(out, "columnwise", None)
            if copy is None:
                global_scale = self.new_global_scale and self.new_global_scale()
                copy = unchecked(self.format, self.new_column_data(), self.new_column_scales(), global_scale)
            else:
                claim_quantized("out.columnwise", copy, self.format)
        bound = Plan.__new__(Plan)
        bound.__dict__ = self.__dict__.copy()
        parts = (copy.data, copy._buffer, copy.global_scale, None) if copy else NO_COPY
        bound.launch = functools.partial(self.launch, *tensors, *parts)
        bound.columnwise, bound.group_offsets = copy, tensors[2]
        if tensors[0] is not None:
            bound.rotation = tensors[0]
        return bound

    def allocator(self, spec: _native.Spec | None, strides: Sequence[int] | None = None) -> Any:
        """The allocator of PyTorch's compiled code: a fifth of the time of `torch.empty`. It uses the current GPU."""
        if spec is None:
            return None
        shape, dtype = spec
        allocate = getattr(guards, "_empty_strided_cuda" if self.gpu >= 0 else "_empty_strided_cpu")
        return functools.partial(allocate, shape, tuple(strides or row_major_strides(shape)), getattr(torch, dtype))
