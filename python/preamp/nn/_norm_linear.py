"""A norm and a linear layer that train in low precision."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import Parameter

from preamp._backward import layer_norm_backward, rms_norm_backward
from preamp._calls import hadamard, layer_norm, quantize, rms_norm
from preamp._checks import require_type
from preamp._matmul import matmul
from preamp._options import Format, Hadamard, as_format, as_rotation
from preamp._quantized import Quantized, unchecked

_DEFAULT_EPS = {"rms_norm": 1e-6, "layer_norm": 1e-5}
_TRAINING_FORMATS = ("fp8_tensor", "fp8_1x128", "mxfp8", "mxfp4", "nvfp4")


class _Recipe(NamedTuple):
    norm: str
    eps: float
    rotation: Hadamard | None
    activations: Format
    weights: Format
    gradients: Format
    columnwise: Hadamard | bool  # for the two operands of the weight's gradient


class NormLinear(torch.nn.Module):
    """`linear(norm(x))`, with all three GEMMs in `format`. A rotation of both operands changes only their rounding."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = False,
        *,
        norm: str = "rms_norm",
        eps: float | None = None,
        format: Format | str = "fp8_tensor",
        rotate: Hadamard | int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_type("norm", norm, str, "a name")
        norm, format = norm.lower(), as_format(format)
        if norm not in _DEFAULT_EPS:
            raise ValueError(f"norm must be one of {', '.join(_DEFAULT_EPS)}; got {norm!r}")
        if format.name not in _TRAINING_FORMATS:
            raise ValueError(f"format must be one of {', '.join(_TRAINING_FORMATS)}; got {format.name!r}")
        self.in_features, self.out_features = in_features, out_features
        self.recipe = _Recipe(
            norm,
            _DEFAULT_EPS[norm] if eps is None else eps,
            orthonormal_rotation(rotate, in_features),
            format,
            format._replace(square_blocks=True) if format.name == "nvfp4" else weight_format(format),
            format._replace(element="e5m2") if format.name == "fp8_tensor" else format,
            Hadamard(16) if format.element == "e2m1" else True,
        )

        def parameter(*shape: int) -> Parameter:
            return Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.norm_weight = parameter(in_features)
        self.norm_bias = parameter(in_features) if norm == "layer_norm" else None
        self.weight = parameter(out_features, in_features)
        self.bias = parameter(out_features) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As torch.nn's modules do."""
        torch.nn.init.ones_(self.norm_weight)
        if self.norm_bias is not None:
            torch.nn.init.zeros_(self.norm_bias)
        bound = 1 / math.sqrt(max(self.in_features, 1))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        """With `residual`, the pair of the result for their sum, and that sum."""
        require_type("x", x, Tensor, "a torch.Tensor")
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        tensors = (x, residual, self.norm_weight, self.norm_bias, self.weight, self.bias)
        if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
            return _Training.apply(self.recipe, dtype, *tensors)  # type: ignore[no-untyped-call]
        activations, total = _normalize(self.recipe, *tensors[:4])
        weights = quantize(self.weight, self.recipe.weights, rotate=self.recipe.rotation)
        y = matmul(activations, weights, bias=self.bias, dtype=dtype)
        return y if residual is None else (y, total)

    def extra_repr(self) -> str:
        recipe = self.recipe
        return f"{self.in_features}, {self.out_features}, norm={recipe.norm}, format={recipe.activations.name}"


def weight_format(format: Format) -> Format:
    if format.name != "fp8_1x128":
        return format
    return Format("fp8_128x128", element=format.element, scale_rounding=format.scale_rounding)


def orthonormal_rotation(rotate: Hadamard | int | None, width: int) -> Hadamard | None:
    """One that cancels in a product."""
    if rotate is None:
        return None
    rotation = as_rotation(rotate)._spanning(width)
    if rotation.gain is not None or width % (rotation.block or 1) != 0:
        raise ValueError(f"rotate must have no gain, and a block size that divides the width, {width}; got {rotation}")
    return rotation


def _normalize(recipe: _Recipe, x: Tensor, residual: Any, weight: Any, bias: Any, **more: Any) -> tuple[Quantized, Any]:
    norm = rms_norm if recipe.norm == "rms_norm" else layer_norm
    options = {"eps": recipe.eps, "rotate": recipe.rotation, "quantize": recipe.activations}
    result = norm(x, weight, bias, residual=residual, **options, **more)  # type: ignore[arg-type]
    return (result, None) if residual is None else result


def _parts(copy: Quantized | None) -> tuple[Any, ...]:
    return (None, None, None) if copy is None else (copy.data, copy._buffer, copy.global_scale)


class _Training(torch.autograd.Function):
    """It saves the column-wise copies, and no normalized tensor."""

    @staticmethod
    def forward(
        ctx: Any,
        recipe: _Recipe,
        dtype: torch.dtype,
        x: Tensor,
        residual: Any,
        norm_weight: Tensor,
        norm_bias: Any,
        weight: Tensor,
        bias: Any,
    ) -> Any:
        names = ("inverse_rms",) if recipe.norm == "rms_norm" else ("mean", "inverse_rms")
        statistics = {name: x.new_empty(x.shape[:-1], dtype=torch.float32) for name in names}
        columnwise = recipe.columnwise if weight.requires_grad else False
        activations, total = _normalize(
            recipe, x, residual, norm_weight, norm_bias, columnwise=columnwise, **statistics
        )
        weights = quantize(weight, recipe.weights, rotate=recipe.rotation, columnwise=True)
        y = matmul(activations, weights, bias=bias, dtype=dtype)
        ctx.recipe, ctx.dtypes = recipe, [None if t is None else t.dtype for t in (x, norm_bias, weight, bias)]
        copies = (*_parts(activations.columnwise), *_parts(weights.columnwise))
        ctx.save_for_backward(x if total is None else total, norm_weight, *copies, *statistics.values())
        return y if total is None else (y, total)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, sum_grad: Any = None) -> Any:
        recipe, (x_dtype, norm_bias_dtype, weight_dtype, bias_dtype) = ctx.recipe, ctx.dtypes
        normalized, norm_weight, *saved = ctx.saved_tensors
        trains_weight = saved[0] is not None
        # Rounding FP4 gradients to nearest would bias them.
        noise = torch.randint(2**62, (2,), device=grad.device) if recipe.gradients.element == "e2m1" else None
        columnwise = recipe.columnwise if trains_weight else False
        grads = quantize(grad.resolve_neg(), recipe.gradients, columnwise=columnwise, random_state=noise)

        def unrotated(product: Tensor) -> Any:
            return product if recipe.rotation is None else hadamard(product, recipe.rotation, inverse=True)

        weight_grad = None
        if grads.columnwise is not None:
            activations = unchecked(recipe.activations, *saved[:3])
            activations.rotation = grads.columnwise.rotation
            weight_grad = unrotated(matmul(grads.columnwise, activations, dtype=weight_dtype))
        result_grad = unrotated(matmul(grads, unchecked(recipe.weights, *saved[3:6]), dtype=normalized.dtype))
        norm_weight_grad = torch.empty_like(norm_weight)
        norm_bias_grad = None if norm_bias_dtype is None else torch.empty_like(norm_weight, dtype=norm_bias_dtype)
        norm_backward: Any = rms_norm_backward if recipe.norm == "rms_norm" else layer_norm_backward
        total_grad = norm_backward(
            result_grad,
            normalized,
            *saved[6:],
            norm_weight,
            residual_grad=sum_grad,
            weight_grad=norm_weight_grad,
            bias_grad=norm_bias_grad,
        )
        bias_grad = None if bias_dtype is None else grad.reshape(-1, grad.shape[-1]).sum(0, dtype=bias_dtype)
        residual_grad = None if sum_grad is None else total_grad
        return (
            None,
            None,
            total_grad.to(x_dtype),
            residual_grad,
            norm_weight_grad,
            norm_bias_grad,
            weight_grad,
            bias_grad,
        )
