"""The C++ library, which checks and computes everything."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import torch
from cuda.pathfinder import load_nvidia_dynamic_lib


def _load_library() -> Any:
    # tvm-ffi's support for old PyTorch releases starts the CUDA driver on import, after which a forked child could not.
    switch = "TVM_FFI_DISABLE_TORCH_C_DLPACK"
    was_set = switch in os.environ
    os.environ.setdefault(switch, "1")
    try:
        import tvm_ffi
    finally:
        if not was_set:
            del os.environ[switch]
    return tvm_ffi.load_module(str(files("preamp") / "libpreamp_bindings.so"))


_library = _load_library()

Options = Mapping[str, object]
Spec = tuple[tuple[int, ...], torch.dtype]


def read_spec(described: Sequence[Any] | None) -> Spec | None:
    return None if described is None else (tuple(described[0]), getattr(torch, described[1]))


class Outputs(NamedTuple):
    """The shape and dtype of each tensor that a call writes."""

    out: Spec | None
    residual_out: Spec | None
    data: Spec | None
    scales: Spec | None
    global_scale: Spec | None
    workspace: Spec | None
    statistics: Spec | None
    columnwise_data: Spec | None
    columnwise_scales: Spec | None

    @classmethod
    def read(cls, described: Sequence[Any]) -> "Outputs":
        return cls(*map(read_spec, described))


INPUT_NAMES = ("x", "residual", "weight", "bias", "gate", "residual_gate", "ada_scale", "ada_shift")
GLU_INPUT_NAMES = ("gate", "up")

# Returns four functions. `inputs` are the first few of those names, and `saved` is (residual_out, mean, inverse_rms).
#   describe(scale, *inputs) gives the Outputs
#   run(scale, out, *saved, workspace, *inputs), with data, scales and global_scale before the inputs if it quantizes
#   describe_backward(out_grad, residual_out_grad, *saved, *inputs, *input_grads) gives the workspace
#   run_backward(workspace, alpha, beta, and the same)
# With the option "extended", more comes first. A quantized tensor is its data, scales and global_scale.
#   forward: rotation, valid_rows, group_offsets, amax, random_state, the column-wise copy
#   backward: scale, amax, random_state, the quantized gradient, its column-wise copy
make_plan: Callable[[Options], Sequence[Callable[..., Any]]] = _library.make_plan
# Returns the names of the format, its element, its layout and its scale rounding, and whether its blocks are square.
resolve_format: Callable[[Options], Sequence[Any]] = _library.resolve_format
# These take a shape, and the first a count of groups.
describe_quantized: Callable[[Options, Sequence[int], int], Sequence[Any]] = _library.describe_quantized
columnwise_shape: Callable[[Options, Sequence[int]], Sequence[int]] = _library.columnwise_shape
swizzled_bytes: Callable[[Sequence[int]], int] = _library.swizzled_bytes
# These two return a function of (data, scales, global_scale, group_offsets, out).
make_dequantizer: Callable[[Options], Callable[..., None]] = _library.make_dequantizer
make_converter: Callable[[Options, Options], Callable[..., None]] = _library.make_converter
# Returns a function of (history, scales).
make_updater: Callable[[Options], Callable[..., None]] = _library.make_updater
# check_quantized(options, data, scales, global_scale, group_offsets)
# swizzle(columnwise, buffer, *matrices)
# unswizzle(columnwise, *swizzled, *matrices)
check_quantized, swizzle, unswizzle = _library.list_functions()


@functools.cache
def load_compiler() -> None:
    """Loads NVRTC from wherever pip or the toolkit put it, so that the library finds it by name."""
    load_nvidia_dynamic_lib("nvrtc")
