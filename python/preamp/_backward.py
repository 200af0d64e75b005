"""The backward pass of a norm as a call of its own, for training loops that keep their gradients themselves."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from preamp import _native
from preamp._checks import check_tensor, claim, require_type
from preamp._plan import recipe_of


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
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Tensor:
    """The gradient of x, plus `residual_grad`. After a call with a residual, x is the sum.

    `weight_grad` and `bias_grad` become `alpha * new + beta * old`; with a beta of zero they are not read.
    """
    options = ("rms_norm", None, None, dependent_launch, sm_margin, backend, dims, zero_centered)
    return _run(options, (grad, x, None, inverse_rms, weight, residual_grad), out, weight_grad, bias_grad, alpha, beta)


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
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Tensor:
    """`rms_norm_backward` for `layer_norm`."""
    options = ("layer_norm", None, None, dependent_launch, sm_margin, backend, dims, zero_centered)
    return _run(options, (grad, x, mean, inverse_rms, weight, residual_grad), out, weight_grad, bias_grad, alpha, beta)


def _run(
    options: tuple[Any, ...],
    inputs: tuple[Any, ...],
    out: Tensor | None,
    weight_grad: Tensor | None,
    bias_grad: Tensor | None,
    alpha: float,
    beta: float,
) -> Tensor:
    grad, x, mean, inverse_rms, weight, residual_grad = inputs
    for name, tensor in zip(("grad", "x", "mean", "inverse_rms", "weight", "residual_grad"), inputs, strict=True):
        if tensor is not None or name in ("grad", "x"):
            check_tensor(name, tensor)
    for name, output in (("out", out), ("weight_grad", weight_grad), ("bias_grad", bias_grad)):
        if output is not None:
            claim(name, output)
    for name, factor in (("alpha", alpha), ("beta", beta)):
        require_type(name, factor, (float, Real), "a number")
    recipe = recipe_of(options)
    if x.is_cuda:
        _native.load_compiler()
    out = torch.empty_like(x) if out is None else out
    saved = (None if residual_grad is None else x, mean, inverse_rms)
    tensors = (grad, residual_grad, *saved, x, None, weight, None, out, None, weight_grad, bias_grad)
    spec = _native.read_spec(recipe.describe_backward(*tensors))
    workspace = None if spec is None else x.new_empty(spec[0], dtype=spec[1])
    recipe.launch_backward(workspace, float(alpha), float(beta), *tensors)
    return out
