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

    @classmethod
    def read(cls, described: Sequence[Any]) -> "Outputs":
        return cls(*map(read_spec, described))


INPUT_NAMES = ("x", "residual", "weight", "bias", "gate", "residual_gate", "ada_scale", "ada_shift")
GLU_INPUT_NAMES = ("gate", "up")

# Returns four functions. `inputs` are the first few of those names, and `saved` is (residual_out, mean, inverse_rms).
#   describe(scale, *inputs) gives the Outputs
#   run(scale, out, *saved, workspace, *inputs), with data, scales and global_scale before the inputs if it quantizes
#     with the option "own_matrix", those two take the rotation's matrix first
#   describe_backward(out_grad, residual_out_grad, *saved, *inputs, *input_grads) gives the workspace
#   run_backward(workspace, alpha, beta, and the same)
make_plan: Callable[[Options], Sequence[Callable[..., Any]]] = _library.make_plan
# Returns the names of the format, its element, its layout and its scale rounding.
resolve_format: Callable[[Options], Sequence[Any]] = _library.resolve_format
describe_quantized: Callable[[Options, Sequence[int]], Sequence[Any]] = _library.describe_quantized
# Returns a function of (data, scales, global_scale, out).
make_dequantizer: Callable[[Options], Callable[..., None]] = _library.make_dequantizer


@functools.cache
def load_compiler() -> None:
    """Loads NVRTC from wherever pip or the toolkit put it, so that the library finds it by name."""
    load_nvidia_dynamic_lib("nvrtc")
