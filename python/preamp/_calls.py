"""The public calls. Each is one pass over memory; measuring a tensor-wide scale takes another.

A call returns a tensor, or a `Quantized` if it quantizes; with `residual`, the pair of that and the sum. They share:

rotate: a block size, a `Hadamard`, or a square matrix R that turns each block into `block @ R`; applied to the result.
quantize: a format's name or a `Format`, applied last.
scale: the tensor-wide decode scale of fp8_tensor or nvfp4, as a number or a one-element tensor. By default measured.
columnwise: True, or a rotation down the columns, to get the quantized transpose as `Quantized.columnwise`.
valid_rows: an int32 on the device; later rows are neither read nor written.
group_offsets: int32 ends of groups of rows on the device; each group's scales are laid out on their own.
amax: a float32 on the device, which is raised to the result's largest magnitude.
random_state: int64 [seed, offset] on the device, to round FP4 stochastically; the call advances the offset.
amax_group: a torch.distributed process group, over which measured scales and `amax` take their largest magnitude.
out, residual_out: where to write the result and the sum. Either may be an input itself.
unquantized: True or a tensor, to get the values that were quantized as `Quantized.unquantized`.
dependent_launch: "wait", "release" or "off"; how the kernel may overlap its neighbours in the stream.
sm_margin: multiprocessors to leave free for other kernels.
backend: "fast"; "reference" for a plain float64 evaluation; or "cudnn" for a plain norm.
"""

from collections.abc import Sequence
from typing import Any

from preamp._arrays import Array
from preamp._forward import Inputs
from preamp._options import Columnwise, Format, Rotation
from preamp._quantized import Quantized
from preamp._tracing import HAS_TORCH

if HAS_TORCH:
    from preamp._torch.run import run
else:
    from preamp._forward import run


def rms_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-6,
    residual: Array | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    dtype: Any = None,
    round_before_weight: bool = False,
    residual_gate: Array | None = None,
    ada_scale: Array | None = None,
    ada_shift: Array | None = None,
    gate: Array | None = None,
    gate_activation: str = "silu",
    gate_position: str = "after",
    rotate: Rotation | None = None,
    quantize: Format | str | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    valid_rows: Array | None = None,
    group_offsets: Array | None = None,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
    out: Array | Quantized | None = None,
    residual_out: Array | None = None,
    inverse_rms: Array | None = None,
    unquantized: Array | bool = False,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """`h / sqrt(mean(h^2) + eps) * weight + bias` over `dims`, where h is x or `x * residual_gate + residual`.

    `zero_centered` multiplies by `1 + weight`, and `round_before_weight` first rounds to x's dtype. The result is then
    multiplied by `1 + ada_scale`, and `ada_shift` is added. `gate_activation(gate)` multiplies x or the result, as
    `gate_position` says. The result has `dtype`, by default x's; the sum has the residual's. `inverse_rms` is a float32
    tensor to fill, with a value for each row.
    """
    axes = tuple(dims) if type(dims) is list else dims
    options = (
        "rms_norm", rotate, quantize, dependent_launch, sm_margin, backend,
        axes, zero_centered, eps, dtype, round_before_weight, gate_activation, gate_position,
    )  # fmt: skip
    inputs: Inputs = (x, residual, weight, bias)
    if gate is not None or residual_gate is not None or ada_scale is not None or ada_shift is not None:
        inputs += (gate, residual_gate, ada_scale, ada_shift)
    extras = (columnwise, valid_rows, group_offsets, amax, random_state, amax_group)
    return run(options, inputs, extras, scale, out, unquantized, residual_out, None, inverse_rms)


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    residual: Array | None = None,
    zero_centered: bool = False,
    dims: int | Sequence[int] = -1,
    dtype: Any = None,
    round_before_weight: bool = False,
    residual_gate: Array | None = None,
    ada_scale: Array | None = None,
    ada_shift: Array | None = None,
    gate: Array | None = None,
    gate_activation: str = "silu",
    gate_position: str = "after",
    rotate: Rotation | None = None,
    quantize: Format | str | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    valid_rows: Array | None = None,
    group_offsets: Array | None = None,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
    out: Array | Quantized | None = None,
    residual_out: Array | None = None,
    mean: Array | None = None,
    inverse_rms: Array | None = None,
    unquantized: Array | bool = False,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """`rms_norm` of the row less its mean, which `mean` takes as `inverse_rms` does."""
    axes = tuple(dims) if type(dims) is list else dims
    options = (
        "layer_norm", rotate, quantize, dependent_launch, sm_margin, backend,
        axes, zero_centered, eps, dtype, round_before_weight, gate_activation, gate_position,
    )  # fmt: skip
    inputs: Inputs = (x, residual, weight, bias)
    if gate is not None or residual_gate is not None or ada_scale is not None or ada_shift is not None:
        inputs += (gate, residual_gate, ada_scale, ada_shift)
    extras = (columnwise, valid_rows, group_offsets, amax, random_state, amax_group)
    return run(options, inputs, extras, scale, out, unquantized, residual_out, mean, inverse_rms)


def glu(
    gate: Array,
    up: Array,
    *,
    activation: str = "silu",
    rotate: Rotation | None = None,
    quantize: Format | str | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    valid_rows: Array | None = None,
    group_offsets: Array | None = None,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
    out: Array | Quantized | None = None,
    unquantized: Array | bool = False,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """`activation(gate) * up`, for "silu", "gelu", "gelu_tanh" or "sigmoid". Two dtypes give at least float32."""
    options = ("glu", rotate, quantize, dependent_launch, sm_margin, backend, activation)
    extras = (columnwise, valid_rows, group_offsets, amax, random_state, amax_group)
    return run(options, (gate, up), extras, scale, out, unquantized)


def hadamard(
    x: Array,
    rotation: Rotation | None = None,
    *,
    inverse: bool = False,
    quantize: Format | str | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    valid_rows: Array | None = None,
    group_offsets: Array | None = None,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
    out: Array | Quantized | None = None,
    unquantized: Array | bool = False,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Any:
    """Rotates the last axis, in blocks or (None) as a whole. `inverse` undoes the rotation, signs and gain included."""
    options = ("hadamard", rotation, quantize, dependent_launch, sm_margin, backend, inverse)
    extras = (columnwise, valid_rows, group_offsets, amax, random_state, amax_group)
    return run(options, (x,), extras, scale, out, unquantized)


def quantize(
    x: Array,
    format: Format | str,
    *,
    rotate: Rotation | None = None,
    scale: Array | float | None = None,
    columnwise: Columnwise = False,
    valid_rows: Array | None = None,
    group_offsets: Array | None = None,
    amax: Array | None = None,
    random_state: Array | None = None,
    amax_group: Any = None,
    out: Quantized | None = None,
    unquantized: Array | bool = False,
    dependent_launch: str = "wait",
    sm_margin: int = 0,
    backend: str = "fast",
) -> Quantized:
    """Quantizes along the last axis."""
    options = ("quantize", rotate, format, dependent_launch, sm_margin, backend)
    extras = (columnwise, valid_rows, group_offsets, amax, random_state, amax_group)
    result: Quantized = run(options, (x,), extras, scale, out, unquantized)
    return result
