"""A forward call on the arrays of any framework, in code that torch.compile and jax.jit can trace."""

import math
from typing import Any

from preamp import _native
from preamp._arrays import Arguments, Array, Framework, New
from preamp._checks import dtype_name
from preamp._frameworks import find_framework, framework_of
from preamp._options import Hadamard
from preamp._quantized import Quantized, assembled, check_format
from preamp._recipe import Recipe, input_names, recipe_of
from preamp._shapes import quantized_results, result_dtypes

Inputs = tuple[Any, ...]  # the first few of _native.INPUT_NAMES
Extras = tuple[Any, ...]  # columnwise, and then those of EXTRA_NAMES
EXTRA_NAMES = ("valid_rows", "group_offsets", "amax", "random_state", "amax_group")
_NO_EXTRAS = (False, None, None, None, None, None)
_UPDATED = ("amax", "random_state")


def run(
    options: tuple[Any, ...],
    inputs: Inputs,
    extras: Extras,
    scale: Any,
    out: Any,
    unquantized: Any,
    residual_out: Any = None,
    mean: Any = None,
    inverse_rms: Any = None,
) -> Any:
    """`options` are those of `recipe_of`."""
    x = inputs[0]
    arrays = check_inputs(options[0], inputs)
    matrix = (
        None if isinstance(options[1], (type(None), int, Hadamard)) or not find_framework(options[1]) else options[1]
    )
    if matrix is not None:
        arrays.check("rotation", matrix, differentiable=True)
    recipe = recipe_of(options, extras[0], matrix is not None)
    copies = wants_copy(unquantized, recipe)
    plain = recipe.format is None and all(value is None for value in (out, residual_out, *extras[1:5]))
    records = arrays.records((*inputs, matrix), plain)
    if records and not plain:
        refuse_gradient(recipe, inputs)
    if records and matrix is not None and recipe.call != "hadamard":
        return _rotate_afterwards(options, inputs, scale, mean, inverse_rms)

    statistics = {"mean": mean, "inverse_rms": inverse_rms}
    outputs = {"residual_out": residual_out, **({} if records else statistics)}
    if recipe.format is None:
        outputs["out"] = out
    elif out is not None:
        outputs.update(_parts_of(check_format("out", out, recipe.format), extras[0] is not False))
    outputs = {name: arrays.claim(name, array) for name, array in outputs.items() if array is not None}
    if copies and unquantized is not True:
        outputs["out"] = arrays.claim("unquantized", unquantized)
    given, updated = read_extras(arrays, x, scale, dict(zip(EXTRA_NAMES, extras[1:], strict=True)))
    given.update(zip(_native.INPUT_NAMES, inputs, strict=False))
    arguments = {**_results(recipe, given, copies, records), **outputs, **given, "rotation": matrix}
    arguments = _native.in_order("forward", arguments)
    if records:
        filled = arrays.record(recipe.forward, arguments)
    else:
        filled = arrays.launch(recipe.forward, arguments, (*outputs, *updated))

    for name, array in statistics.items():
        if records and array is not None:
            _copy_statistic(arrays, name, filled[name], array)
    result = filled["out"]
    if recipe.format is not None:
        result = _labelled(recipe, assembled(recipe.format, filled), out, filled)
    return result if filled["residual_out"] is None else (result, filled["residual_out"])


def check_inputs(call: str, inputs: Inputs) -> Framework:
    names = input_names(call)
    arrays = framework_of(names[0], inputs[0])
    for name, array in zip(names, inputs, strict=False):
        if array is not None:
            arrays.check(name, array, differentiable=True)
    return arrays


def wants_copy(unquantized: Any, recipe: Recipe) -> bool:
    copies = unquantized is not False and unquantized is not None
    if copies and recipe.format is None:
        raise ValueError("unquantized must be left out of a call that does not quantize")
    return copies


def read_extras(arrays: Framework, x: Array, scale: Any, extras: Arguments) -> tuple[Arguments, list[str]]:
    """Those that are given, as arguments, and the names of those that a call updates."""
    given = {} if scale is None else {"scale": arrays.read_scale(scale, x)}
    for name, value in extras.items():
        if value is None:
            continue
        if name == "amax_group":
            value = arrays.name_groups(value)
        elif name in _UPDATED:
            arrays.claim(name, value)
        else:
            arrays.check(name, value)
        given[name] = value
    return given, [name for name in _UPDATED if name in given]


def refuse_gradient(recipe: Recipe, inputs: Inputs) -> None:
    named = zip(input_names(recipe.call), inputs, strict=False)
    names = [name for name, tensor in named if tensor is not None and tensor.requires_grad]
    remedy = (
        "quantizing has none; use torch.no_grad(), or preamp.nn.NormLinear to train"
        if recipe.format is not None
        else "a call with out, residual_out, amax or valid_rows records none; use torch.no_grad()"
    )
    raise RuntimeError(f"{names[0] if names else 'rotation'} requires a gradient, but {remedy}")


def _results(recipe: Recipe, given: Arguments, copies: bool, records: bool) -> dict[str, New]:
    """All that the call writes, were none of it the caller's."""
    shape = tuple(given["x"].shape)
    dtypes = [None if given.get(name) is None else dtype_name(given[name].dtype) for name in _native.INPUT_NAMES]
    result, total, statistic = result_dtypes(recipe.first_stages, len(shape), *dtypes)
    layout = "x" if recipe.dims else ""
    results = {}
    if recipe.format is not None:
        groups = math.prod(given["group_offsets"].shape) if "group_offsets" in given else 0
        results = quantized_results(recipe.quantizer, shape, groups)
    if result is not None and (recipe.format is None or copies):
        results["out"] = New(shape, result, layout)
    if total is not None:
        results["residual_out"] = New(shape, total, layout)
    if statistic is not None and records:
        columns = [dim % len(shape) for dim in recipe.dims]
        each_row = New(tuple(1 if axis in columns else size for axis, size in enumerate(shape)), statistic)
        results.update(dict.fromkeys(("mean", "inverse_rms")[recipe.call == "rms_norm" :], each_row))
    return results


def _parts_of(out: Quantized, columnwise: bool) -> Arguments:
    parts = dict(zip(_native.QUANTIZED, (out.data, out._buffer, out.global_scale), strict=True))
    if columnwise and out.columnwise is not None:
        copy = check_format("out.columnwise", out.columnwise, out.format)
        parts.update(zip(_native.COLUMNWISE, (copy.data, copy._buffer, copy.global_scale), strict=True))
    return parts


def _labelled(recipe: Recipe, fresh: Quantized, out: Quantized | None, filled: Arguments) -> Quantized:
    if out is None:
        out = fresh
    elif out.columnwise is None or fresh.columnwise is None:
        out.columnwise = fresh.columnwise
    out.rotation = filled["rotation"] if recipe.rotation is None else recipe.rotation._spanning(filled["x"].shape[-1])
    out.inverse_rotation, out.unquantized, out.group_offsets = recipe.inverse, filled["out"], filled["group_offsets"]
    if out.columnwise is not None:
        out.columnwise.rotation = recipe.column_rotation
    return out


def _copy_statistic(arrays: Framework, name: str, values: Array, target: Array) -> None:
    if dtype_name(arrays.claim(name, target).dtype) not in ("float32", dtype_name(values.dtype)):
        raise TypeError(f"{name} must be float32, got {dtype_name(target.dtype)}")
    if [size for size in target.shape if size != 1] != [size for size in values.shape if size != 1]:
        raise ValueError(f"{name} must have shape {list(values.shape)}, or that without ones; got {list(target.shape)}")
    arrays.assign(target, values)


def _rotate_afterwards(options: tuple[Any, ...], inputs: Inputs, scale: Any, mean: Any, inverse_rms: Any) -> Any:
    """A matrix's gradient needs what it rotates, so the stages before it are a call of their own."""
    results = run((options[0], None, *options[2:]), inputs, _NO_EXTRAS, scale, None, False, None, mean, inverse_rms)
    unrotated = results[0] if isinstance(results, tuple) else results
    rotated = run(("hadamard", *options[1:6], False), (unrotated,), _NO_EXTRAS, None, None, False)
    return (rotated, results[1]) if isinstance(results, tuple) else rotated
