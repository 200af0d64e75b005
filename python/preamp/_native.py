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


class Outputs(NamedTuple):
    """The shape and dtype of each tensor that a call writes."""

    out: Spec | None
    residual_out: Spec | None
    data: Spec | None
    scales: Spec | None
    global_scale: Spec | None
    workspace: Spec | None

    @classmethod
    def read(cls, described: Sequence[Any]) -> "Outputs":
        return cls(*(None if spec is None else (tuple(spec[0]), getattr(torch, spec[1])) for spec in described))


# Returns two functions. Both take the inputs (x, residual or up, weight, bias, scale). The first describes the
# Outputs; the second takes those tensors next, and runs.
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
