"""The backward pass of a norm as a call of its own, for training loops that keep their gradients themselves."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from preamp import _native
from preamp._checks import check_tensor, claim, require_type
from preamp._options import Columnwise, Extended, Format
from preamp._plan import NO_QUANTIZED, recipe_of
from preamp._quantized import Quantized
from preamp._run import read_scale


def rms_norm_backward(
    grad: Tensor,
    x: Tensor,
    inverse_rms: Tensor,
    weight: Tensor | None = None,
    *,
    residual_grad: Tensor | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    out: Tensor | None = None,
    weight_grad: Tensor | None = None,
    bias_grad: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    quantize: Format | str | None = None,
    scale: Tensor | float | None = None,
    columnwise: Columnwise = False,
    amax: Tensor | None = None,
    random_state: Tensor | None = None,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """The gradient of x, plus `residual_grad`. After a call with a residual, x is the sum.

    `weight_grad` and `bias_grad` become `alpha * new + beta * old`; with a beta of zero they are not read. With
    `quantize` the result is a `Quantized`, whose `unquantized` is the plain gradient. It and the keywords after it are
    as in a forward call.
    """
    options = ("rms_norm", None, quantize, dependent_launch, sm_margin, backend, dims, zero_centered)
    return _run(
        options,
        (grad, x, None, inverse_rms, weight, residual_grad),
        out,
        weight_grad,
        bias_grad,
        alpha,
        beta,
        (scale, columnwise, amax, random_state),
    )


def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_rms: Tensor,
    weight: Tensor | None = None,
    *,
    residual_grad: Tensor | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    out: Tensor | None = None,
    weight_grad: Tensor | None = None,
    bias_grad: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    quantize: Format | str | None = None,
    scale: Tensor | float | None = None,
    columnwise: Columnwise = False,
    amax: Tensor | None = None,
    random_state: Tensor | None = None,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """`rms_norm_backward` for `layer_norm`."""
    options = ("layer_norm", None, quantize, dependent_launch, sm_margin, backend, dims, zero_centered)
    return _run(
        options,
        (grad, x, mean, inverse_rms, weight, residual_grad),
        out,
        weight_grad,
        bias_grad,
        alpha,
        beta,
        (scale, columnwise, amax, random_state),
    )


def _run(
    options: tuple[Any, ...],
    inputs: tuple[Any, ...],
    out: Tensor | None,
    weight_grad: Tensor | None,
    bias_grad: Tensor | None,
    alpha: float,
    beta: float,
    extras: tuple[Any, ...],
) -> Any:
    grad, x, mean, inverse_rms, weight, residual_grad = inputs
    scale, columnwise, amax, random_state = extras
    for name, tensor in zip(("grad", "x", "mean", "inverse_rms", "weight", "residual_grad"), inputs, strict=True):
        if tensor is not None or name in ("grad", "x"):
            check_tensor(name, tensor)
    for name, output in (
        ("out", out),
        ("weight_grad", weight_grad),
        ("bias_grad", bias_grad),
        ("amax", amax),
        ("random_state", random_state),
    ):
        if output is not None:
            claim(name, output)
    for name, factor in (("alpha", alpha), ("beta", beta)):
        require_type(name, factor, (float, Real), "a number")
    plain = options[2] is None and scale is None and columnwise is False and amax is None and random_state is None
    recipe = recipe_of(options if plain else (options[0], Extended(None, False, columnwise), *options[2:]))
    quantized = None
    if recipe.format is not None:
        quantized = Quantized.empty(x.shape, recipe.format, device=x.device, columnwise=columnwise)
    first: list[Any] = []
    if not plain:
        first += (None if scale is None else read_scale(scale, x), amax, random_state)
        for part in (quantized, quantized and quantized.columnwise):
            first += part._tensors()[:3] if part else NO_QUANTIZED
    if x.is_cuda:
        _native.load_compiler()
    out = torch.empty_like(x) if out is None else out
    saved = (None if residual_grad is None else x, mean, inverse_rms)
    tensors = (grad, residual_grad, *saved, x, None, weight, None, out, None, weight_grad, bias_grad)
    spec = _native.read_spec(recipe.describe_backward(*first, *tensors))
    workspace = None if spec is None else x.new_empty(spec[0], dtype=spec[1])
    recipe.launch_backward(*first, workspace, float(alpha), float(beta), *tensors)
    if quantized is None:
        return out
    quantized.unquantized = out
    if quantized.columnwise is not None:
        quantized.columnwise.rotation = recipe.column_rotation
    return quantized
