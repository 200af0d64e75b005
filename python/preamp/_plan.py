"""Allocates a call's outputs and runs it. Every line of a warm call shows in its host time."""

import dataclasses
import functools
from numbers import Real
from typing import Any

import torch
from torch import Tensor, empty, empty_like, is_grad_enabled
from torch.autograd.graph import increment_version

from preamp import _native
from preamp._checks import check_tensors, require_type
from preamp._options import Format, Hadamard, as_format, as_rotation, format_options, rotation_options
from preamp._quantized import Quantized

_SHAPES_KEPT = 4096


class Plan:
    """A recipe in the C++ library, and the outputs that it has had for each shape."""

    def __init__(self, options: _native.Options, format: Format | None, rotation: Hadamard | None, inverse: bool) -> None:
        self._describe, self._launch = _native.make_plan(options)
        self._format = format
        self._rotation = rotation
        self._inverse = inverse
        self._names = ("gate", "up") if "activation" in options else ("x", "residual")
        self._shapes: dict[object, tuple[_native.Outputs, Hadamard | None]] = {}

    def run(self, x: Tensor, second: Any, weight: Any, bias: Any, scale: Any, out: Any, residual_out: Any, unquantized: Any) -> Any:
        try:
            if is_grad_enabled() and (
                x.requires_grad
                or (weight is not None and weight.requires_grad)
                or (second is not None and second.requires_grad)
                or (bias is not None and bias.requires_grad)
            ):
                raise KeyError
            device = x.device
            key = (x.shape, x.dtype, device, None if second is None else second.dtype, scale is None)
            outputs, rotation = self._shapes[key]
        except (KeyError, AttributeError):
            outputs, rotation = self._learn(x, second, weight, bias, scale)
            device = x.device
        if scale is not None and type(scale) is not float:
            scale = _read_scale(scale, device)
        result_spec, sum_spec, data_spec, scales_spec, global_spec, workspace_spec = outputs

        if residual_out is not None:
            _claim(residual_out=residual_out)
        elif sum_spec is not None:
            residual_out = _allocate(sum_spec, second, device)

        if data_spec is None:
            if unquantized is not False:
                raise ValueError("unquantized must be left out of a call that does not quantize")
            if out is None:
                out = _allocate(result_spec, x, device)
            else:
                _claim(out=out)
            self._launch(x, second, weight, bias, scale, out, residual_out)
            return out if sum_spec is None else (out, residual_out)

        if out is None:
            out = Quantized.__new__(Quantized)
            out.format = self._format
            out.data = empty(data_spec[0], dtype=data_spec[1], device=device)
            out._scale_buffer = empty(scales_spec[0], dtype=scales_spec[1], device=device)  # type: ignore[index]
            if global_spec is not None:
                out.global_scale = empty((), dtype=global_spec[1], device=device)
        else:
            self._claim_quantized(out)
        if unquantized is False:
            copy = None
        elif unquantized is True:
            copy = _allocate(result_spec, x, device)
        else:
            _claim(unquantized=unquantized)
            copy = unquantized
        workspace = None if workspace_spec is None else empty((), dtype=workspace_spec[1], device=device)
        self._launch(
            x, second, weight, bias, scale, copy, residual_out, out.data, out._scale_buffer, out.global_scale, workspace
        )
        out.rotation, out.inverse_rotation, out.unquantized = rotation, self._inverse, copy
        return out if sum_spec is None else (out, residual_out)

    def _learn(self, x: Tensor, second: Any, weight: Any, bias: Any, scale: Any) -> tuple[_native.Outputs, Hadamard | None]:
        """Checks inputs of a new shape, or explains what is wrong with them."""
        require_type(self._names[0], x, Tensor, "a torch.Tensor")
        check_tensors(**{self._names[0]: x, self._names[1]: second}, weight=weight, bias=bias)
        given = None if scale is None else _read_scale(scale, x.device)
        outputs = _native.Outputs.read(self._describe(x, second, weight, bias, given))
        rotation = self._rotation
        if rotation is not None and rotation.block is None:
            rotation = dataclasses.replace(rotation, block=x.shape[-1])
        if x.is_cuda:
            _native.load_compiler()
        if len(self._shapes) >= _SHAPES_KEPT:
            self._shapes.clear()
        key = (x.shape, x.dtype, x.device, None if second is None else second.dtype, scale is None)
        self._shapes[key] = outputs, rotation
        return outputs, rotation

    def _claim_quantized(self, out: Quantized) -> None:
        require_type("out", out, Quantized, "a preamp.Quantized in a call that quantizes")
        if out.format is not self._format and out.format != self._format:
            raise ValueError(f"out must have the format {self._format}, got {out.format}")
        increment_version((out.data, out._scale_buffer))


def _allocate(spec: Any, like: Tensor, device: torch.device) -> Tensor:
    # empty_like has less to parse, but copies a permuted layout.
    if like.dtype is spec[1] and like.is_contiguous():
        return empty_like(like)
    return empty(spec[0], dtype=spec[1], device=device)


def _claim(**tensors: Any) -> None:
    """Tells autograd that the caller's tensor changes, in case a backward pass has saved it."""
    (tensor,) = tensors.values()
    if type(tensor) is not Tensor or tensor.requires_grad:
        check_tensors(**tensors)
    increment_version(tensor)


def _read_scale(scale: Any, device: torch.device) -> Tensor | float:
    if isinstance(scale, Tensor):
        if scale.dtype is torch.float64 and scale.is_cuda:
            return scale.float()
        on_host = scale.is_cpu and scale.numel() == 1 and (device.type != "cpu" or scale.dtype is torch.float64)
        return float(scale) if on_host else scale
    require_type("scale", scale, Real, "a number or a one-element tensor")
    return float(scale)


@functools.lru_cache(maxsize=1024, typed=True)
def plan_for(
    call: str,
    rotate: Hadamard | int | None,
    quantize: Format | str | None,
    dependent_launch: str,
    first: Any = None,
    zero_centered: bool = False,
    dtype: torch.dtype | None = None,
) -> Plan:
    """`first` is the call's own option: eps, the activation, or whether to invert the rotation."""
    require_type("dependent_launch", dependent_launch, str, "a name")
    options: dict[str, object] = {"dependent_launch": dependent_launch}
    if call in ("rms_norm", "layer_norm"):
        require_type("eps", first, Real, "a number")
        require_type("dtype", dtype, (torch.dtype, type(None)), "a torch.dtype or None")
        if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
            raise TypeError(f"dtype must be float32, float16 or bfloat16, got {dtype}")
        name = None if dtype is None else str(dtype).removeprefix("torch.")
        options.update(norm=call, eps=float(first), zero_centered=bool(zero_centered), dtype=name)
    elif call == "glu":
        require_type("activation", first, str, "a name")
        options.update(activation=first)
    inverse = call == "hadamard" and bool(first)
    rotation = as_rotation(rotate) if rotate is not None or call == "hadamard" else None
    if rotation is not None:
        options.update(rotation_options(rotation, inverse))
    format = as_format(quantize) if quantize is not None or call == "quantize" else None  # type: ignore[arg-type]
    if format is not None:
        options.update(format_options(format))
    return Plan(options, format, rotation, inverse)
