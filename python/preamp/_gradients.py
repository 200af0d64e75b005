"""The gradients of a recorded forward launch, for any framework."""

import json

from preamp import _native
from preamp._arrays import Arguments, Array, Framework, New
from preamp._checks import dtype_name

_MODULATION = ("residual_gate", "ada_scale", "ada_shift")
DIFFERENTIABLE = (*_native.INPUT_NAMES, "rotation")


def to_save(arguments: Arguments) -> dict[str, Array]:
    """What the backward pass reads. A sum stands in for its terms, whose memory may then be freed."""
    unread = []
    if arguments["residual_out"] is not None:
        unread = ["residual"] if arguments["residual_gate"] is not None else ["x", "residual"]
    elif arguments["inverse_rms"] is None and arguments["residual"] is None and arguments["rotation"] is None:
        unread = ["x"]
    names = (*_native.SAVED, *DIFFERENTIABLE)
    return {name: arguments[name] for name in names if arguments[name] is not None and name not in unread}


def like(array: Array, layout: str = "") -> New:
    return New(array.shape, dtype_name(array.dtype), layout)


def gradients(
    arrays: Framework, forward: str, saved: dict[str, Array], grad: Array, sum_grad: Array, wanted: dict[str, New]
) -> dict[str, Array]:
    if "rotation" in saved:
        return _through_own_matrix(arrays, forward, saved, grad, wanted)
    # The gradients of a norm's input and residual have the layout of what it normalized.
    layout = "" if "inverse_rms" not in saved else ("residual_out" if "residual_out" in saved else "x")
    # One launch sums the modulation's gradients over one set of axes.
    launches: list[Arguments] = [{}]
    for name, new in wanted.items():
        if name in _MODULATION and any(
            other.removesuffix("_grad") in _MODULATION and not _same(earlier.shape, new.shape)
            for other, earlier in launches[-1].items()
        ):
            launches.append({})
        launches[-1][f"{name}_grad"] = new._replace(layout=layout if name in ("x", "residual") else "")
    results: Arguments = {}
    for outputs in launches:
        arguments = _native.in_order("backward", saved | outputs | {"out_grad": grad, "residual_out_grad": sum_grad})
        filled = arrays.launch(_native.function_text("backward", forward), arguments)
        results |= {name.removesuffix("_grad"): filled[name] for name in outputs}
    return results


def _same(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return len(shape) == len(other) and all((a == 1) == (b == 1) for a, b in zip(shape, other, strict=True))


def _through_own_matrix(
    arrays: Framework, forward: str, saved: dict[str, Array], grad: Array, wanted: dict[str, New]
) -> dict[str, Array]:
    """Such a launch has no other stage. The matrix's gradient is a GEMM, and so the framework's."""
    inverse, matrix = json.loads(forward)["inverse"], saved["rotation"]
    results = {}
    if "x" in wanted:
        transposed = _native.function_text("forward", forward, _native.option("inverse", not inverse))
        arguments = _native.in_order("forward", {"rotation": matrix, "x": grad, "out": wanted["x"]})
        results["x"] = arrays.launch(transposed, arguments)["out"]
    if "rotation" in wanted:
        dtypes = {dtype_name(matrix.dtype), dtype_name(grad.dtype)}
        dtype = dtypes.pop() if len(dtypes) == 1 else max("float32", *dtypes)
        sides = (grad, saved["x"]) if inverse else (saved["x"], grad)
        left, right = (arrays.cast(side.reshape(-1, matrix.shape[0]), dtype) for side in sides)
        results["rotation"] = arrays.cast(arrays.product(left.T, right), wanted["rotation"].dtype)
    return results
