"""The C++ library, which checks and computes everything."""

import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from preamp._tracing import constant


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


library = _load_library()

Options = Mapping[str, Any]
Spec = tuple[tuple[int, ...], str]  # a shape, and the name of a dtype

INPUT_NAMES = ("x", "residual", "weight", "bias", "gate", "residual_gate", "ada_scale", "ada_shift")
GLU_INPUT_NAMES = ("gate", "up")  # in the places of the first two
QUANTIZED = ("data", "scales", "global_scale")
COLUMNWISE = ("columnwise_data", "columnwise_scales", "columnwise_global_scale")
SAVED = ("residual_out", "mean", "inverse_rms")
GRADIENTS = tuple(f"{name}_grad" for name in INPUT_NAMES)

# The arguments of each function, in order. An array is a tensor that DLPack can carry, or a `description`.
# Without the option "extended", those up to amax_group are left out; without a format, a forward call's QUANTIZED.
# Inputs at the end may be left out, each with its gradient.
FORWARD = (
    "rotation", "valid_rows", "group_offsets", "amax", "random_state", *COLUMNWISE, "amax_group",
    "scale", "out", *SAVED, "workspace", *QUANTIZED, *INPUT_NAMES,
)  # fmt: skip
BACKWARD = (
    "scale", "amax", "random_state", *QUANTIZED, *COLUMNWISE, "amax_group",
    "workspace", "alpha", "beta", "out_grad", "residual_out_grad", *SAVED, *INPUT_NAMES, *GRADIENTS,
)  # fmt: skip
_STORED = (*QUANTIZED, "group_offsets", "out")
_SIGNATURES = {"forward": FORWARD, "backward": BACKWARD, "dequantize": _STORED, "convert": _STORED}
# check: those of dequantize but out; swizzle: out, *matrices; unswizzle: *swizzled, *matrices; update: history, scale
_BLANKS = {function: dict.fromkeys(names) for function, names in _SIGNATURES.items()}
_BLANK_WITHOUT_FORMAT = {name: None for name in FORWARD if name not in QUANTIZED}


def in_order(function: str, given: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a function, extended if it can be, with None for those that are not given."""
    skips = function == "forward" and "data" not in given
    return {**(_BLANK_WITHOUT_FORMAT if skips else _BLANKS.get(function, {})), **given}


def description(address: int, dtype: str, gpu: int | None, shape: Sequence[int], strides: Sequence[int]) -> Any:
    return (address, dtype, gpu, *shape, *strides)


class Outputs(NamedTuple):
    """What a call writes."""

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
        return cls(*(None if spec is None else (tuple(spec[0]), str(spec[1])) for spec in described))


class Function:
    """One of the library's, with its options. `text` is what `function_text` gave."""

    def __init__(self, text: str) -> None:
        self.options: Options = json.loads(text)
        self.name: str = self.options["function"]
        self._libraries = ["nvrtc"] * (self.name != "check") + ["cudnn"] * (self.options.get("backend") == "cudnn")
        self.launch: Callable[..., None]
        self._describe: Callable[..., Any] | None = None
        # Launches if the call needs no workspace, and otherwise gives the floats of that.
        self.attempt: Callable[..., int | None]
        if self.name in ("forward", "backward"):
            self.launch, self._describe, self.attempt = library.make_plan(self.options)
        elif self.name in ("check", "dequantize", "convert", "swizzle", "unswizzle", "update"):
            self.launch = self.attempt = getattr(library, f"make_{self.name}")(self.options)
        else:
            raise ValueError(f"function must be one of preamp's, got {self.name!r}")

    def outputs(self, *arguments: Any) -> Outputs:
        """Checks the inputs among the arguments of a forward or backward launch. The latter has only a workspace."""
        return Outputs.read(self._describe(*arguments) if self._describe else [None] * len(Outputs._fields))

    def load_gpu_libraries(self) -> None:
        for name in self._libraries:
            load_library(name)


function = functools.lru_cache(maxsize=2048)(Function)


@constant
def function_text(name: str, *options: str) -> str:
    """Names a Function, in a form that traces and exported programs can hold. Each of `options` is a JSON object."""
    merged = {key: value for text in options for key, value in json.loads(text).items()}
    return json.dumps(merged | {"function": name})


@constant
def option(name: str, value: bool | int) -> str:
    return json.dumps({name: value})


@functools.cache
def load_library(name: str) -> None:
    """Loads NVRTC or cuDNN from wherever pip or the toolkit put it, so that the C++ library finds it by name."""
    try:
        load_nvidia_dynamic_lib(name)
    except DynamicLibNotFoundError as error:
        package = "nvidia-cuda-nvrtc" if name == "nvrtc" else "nvidia-cudnn-cu13"
        raise RuntimeError(f"{name} could not be found; install {package} or the CUDA toolkit") from error
