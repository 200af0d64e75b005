"""The shapes and dtypes of results, as the C++ library gives them, for row counts that may be symbolic."""

import json
import math
import operator
from collections.abc import Sequence
from typing import Any

from preamp import _native
from preamp._arrays import ALIGNED, New
from preamp._imaginary import imagine
from preamp._tracing import constant, is_concrete

_LONGEST_PERIOD = 512  # four blocks of 128 rows


def quantized_results(options: tuple[str, ...], shape: Sequence[int], groups: int) -> dict[str, New]:
    """By their names as arguments. `options` are the texts of a format and of any column-wise copy."""
    if len(shape) == 0 or is_concrete(*shape, groups):
        specs = _specs(options, tuple(shape), groups)
    else:
        rows = math.prod(shape[:-1])
        specs = [
            (name, tuple(base + (rows + period - 1) // period * step for base, step, period in stairs), dtype)
            for name, stairs, dtype in _staircases(options, operator.index(shape[-1]), operator.index(groups))
        ]
        specs[0] = ("data", (*shape[:-1], specs[0][1][-1]), specs[0][2])
    return {name: New(sizes, dtype, ALIGNED if name == "columnwise_data" else "") for name, sizes, dtype in specs}


@constant
def _specs(options: tuple[str, ...], shape: tuple[int, ...], groups: int) -> Any:
    merged = json.loads(_native.function_text("forward", *options))
    outputs = _native.Outputs.read(_native.library.describe_quantized(merged, shape, groups))._asdict()
    outputs["columnwise_global_scale"] = outputs["columnwise_data"] and outputs["global_scale"]
    return tuple((name, *outputs[name]) for name in (*_native.QUANTIZED, *_native.COLUMNWISE) if outputs[name])


@constant
def _staircases(options: tuple[str, ...], width: int, groups: int) -> Any:
    """Each size is `base + ceil(rows / period) * step` for a power of two, which the first rise gives away."""
    periods = [2**power for power in range(_LONGEST_PERIOD.bit_length())]
    one_row, *more_rows = (_specs(options, (rows, width), groups) for rows in (1, *(n + 1 for n in periods)))

    def staircase(index: int, axis: int) -> tuple[int, int, int]:
        first = one_row[index][1][axis]
        steps = (specs[index][1][axis] - first for specs in more_rows)
        return next(((first - step, step, n) for step, n in zip(steps, periods, strict=True) if step), (first, 0, 1))

    return tuple(
        (name, tuple(staircase(index, axis) for axis in range(len(sizes))), dtype)
        for index, (name, sizes, dtype) in enumerate(one_row)
    )


@constant
def result_dtypes(first_stages: str, rank: int, *dtypes: str | None) -> tuple[str | None, ...]:
    """Of the result, the sum and the statistics, for inputs of these dtypes."""
    inputs = [dtype and imagine(index, (1,) * rank, dtype, None) for index, dtype in enumerate(dtypes)]
    # No back end changes a dtype but the reference, and cuDNN's would refuse the CPU.
    on_cpu = '{"backend": "fast"}' if json.loads(first_stages)["backend"] == "cudnn" else "{}"
    outputs = _native.function(_native.function_text("forward", first_stages, on_cpu)).outputs(*[None] * 6, *inputs)
    return tuple(spec and spec[1] for spec in (outputs.out, outputs.residual_out, outputs.statistics))
