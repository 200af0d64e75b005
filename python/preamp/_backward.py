"""The backward pass of a norm as a call of its own, for training loops that keep their gradients themselves."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from preamp import _native
from preamp._arrays import Arguments, Array
from preamp._checks import require_type
from preamp._forward import read_extras
from preamp._frameworks import framework_of
from preamp._gradients import like
from preamp._options import Columnwise, Format
from preamp._quantized import assembled
from preamp._recipe import recipe_of
from preamp._shapes import quantized_results


def rms_norm_backward(
    grad: Array,
    x: Array,
    inverse_rms: Array,
    weight: Array | None = None,
    *,
    residual_grad: Array | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    out: Array | None = None,
    weight_grad: Array | None = None,
    bias_grad: Array | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    quantize: Format | str | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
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
    inputs = {"grad": grad, "x": x, "inverse_rms": inverse_rms, "weight": weight, "residual_grad": residual_grad}
    outputs = {"out": out, "weight_grad": weight_grad, "bias_grad": bias_grad}
    extras = (scale, columnwise, amax, random_state, amax_group)
    return _run(options, inputs, outputs, {"alpha": alpha, "beta": beta}, extras)


def layer_norm_backward(
    grad: Array,
    x: Array,
    mean: Array,
    inverse_rms: Array,
    weight: Array | None = None,
    *,
    residual_grad: Array | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    out: Array | None = None,
    weight_grad: Array | None = None,
    bias_grad: Array | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    quantize: Format | str | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """`rms_norm_backward` for `layer_norm`."""
    options = ("layer_norm", None, quantize, dependent_launch, sm_margin, backend, dims, zero_centered)
    inputs = {
        "grad": grad,
        "x": x,
        "mean": mean,
        "inverse_rms": inverse_rms,
        "weight": weight,
        "residual_grad": residual_grad,
    }
    outputs = {"out": out, "weight_grad": weight_grad, "bias_grad": bias_grad}
    extras = (scale, columnwise, amax, random_state, amax_group)
    return _run(options, inputs, outputs, {"alpha": alpha, "beta": beta}, extras)


def _run(
    options: tuple[Any, ...], inputs: Arguments, outputs: Arguments, blend: Arguments, extras: tuple[Any, ...]
) -> Any:
    scale, columnwise, amax, random_state, amax_group = extras
    x = inputs["x"]
    arrays = framework_of("x", x)
    for name, array in inputs.items():
        if array is not None or name == "grad":
            arrays.check(name, array)
    recipe = recipe_of(options, columnwise)
    given, written = read_extras(
        arrays, x, scale, {"amax": amax, "random_state": random_state, "amax_group": amax_group}
    )
    for name, factor in blend.items():
        require_type(name, factor, (float, Real), "a number")
        given[name] = float(factor)
    given["out_grad"], given["residual_out_grad"] = inputs.pop("grad"), inputs.pop("residual_grad")
    given.update(inputs, x_grad=like(x, "x"), residual_out=None if given["residual_out_grad"] is None else x)
    for name, array in outputs.items():
        if array is not None:
            written.append("x_grad" if name == "out" else name)
            given[written[-1]] = arrays.claim(name, array)
    if recipe.format is not None:
        given.update(quantized_results(recipe.quantizer, x.shape, 0))
    filled = arrays.launch(recipe.backward, _native.in_order("backward", given), written)
    if recipe.format is None:
        return filled["x_grad"]
    quantized = assembled(recipe.format, filled)
    quantized.unquantized = filled["x_grad"]
    if quantized.columnwise is not None:
        quantized.columnwise.rotation = recipe.column_rotation
    return quantized
