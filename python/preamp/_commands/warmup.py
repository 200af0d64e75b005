"""Compiles the kernels of recipes into the cache, with no GPU.

A recipe is the name of a call and then its arguments, as one string. A tensor is its keyword, or keyword=dtype.
`out` and `residual_out` are in place. `element`, `layout`, `scale_rounding` and `square_blocks` are the format's.
`backward` adds the gradients.

    python -m preamp warmup --arch sm_90 --width 4096 7168 --recipe "rms_norm weight residual quantize=fp8_1x128" \\
        --recipe "glu rotate=32 quantize=nvfp4 scale" --recipe "layer_norm weight=float32 bias=float32 backward"
"""

import argparse
import itertools
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from preamp import _calls, _gradients, _native
from preamp._arrays import New
from preamp._checks import floating_name
from preamp._commands.info import describe_cache
from preamp._offline import Offline
from preamp._options import Format

_CALLS = ("rms_norm", "layer_norm", "glu", "hadamard", "quantize")
_IN_PLACE = {"out": "x", "residual_out": "residual"}
_MOST_ELEMENTS = 2**32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", nargs="+", required=True, help="such as sm_90")
    parser.add_argument("--width", nargs="+", required=True, type=int)
    parser.add_argument("--dtype", nargs="+", default=["bfloat16"], help="of x; by default bfloat16")
    parser.add_argument("--recipe", action="append", required=True, help="may be repeated")


def run(arguments: argparse.Namespace) -> None:
    architectures = [_offline_gpus(name) for name in arguments.arch]
    dtypes = [floating_name(dtype) for dtype in arguments.dtype]
    if min(arguments.width) < 1:
        raise ValueError(f"--width must be positive, got {min(arguments.width)}")
    jobs = list(itertools.product(arguments.recipe, arguments.width, dtypes, architectures))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for done, (job, _) in enumerate(zip(jobs, pool.map(lambda job: _warm(*job), jobs), strict=True), 1):
            print(f"[{done}/{len(jobs)}] {job[0]}, width {job[1]}, {job[2]}", file=sys.stderr, flush=True)
    print(describe_cache())


def _offline_gpus(name: str) -> list[int]:
    number = re.fullmatch(r"(?:sm_?)?(\d{1,3})a?", name.lower())
    if number is None:
        raise ValueError(f"--arch must be such as sm_90, got {name!r}")
    return list(_native.library.offline_gpus(int(number[1])))


def _row_counts(width: int) -> list[int]:
    """Enough to meet every class of row counts that has kernels of its own."""
    larger = ((base << power) + near for power in range(5, 29) for base in (2, 3) for near in (-1, 0, 1))
    return [rows for rows in (*range(1, 64), *larger) if rows == 1 or rows * width <= _MOST_ELEMENTS]


def _warm(recipe: str, width: int, dtype: str, gpus: list[int]) -> None:
    call, *words = recipe.replace(",", " ").lower().split() or [""]
    if call not in _CALLS:
        raise ValueError(f"a recipe must start with one of {', '.join(_CALLS)}; got {recipe!r}")
    settings = {name: value for name, _, value in (word.partition("=") for word in words)}
    backward = settings.pop("backward", None) is not None
    for gpu, rows in itertools.product(gpus, _row_counts(width)):
        arrays = Offline(gpu, backward)
        try:
            getattr(_calls, call)(**_keywords(arrays, call, settings, New((rows, width), dtype)))
            if backward:
                _warm_backward(arrays)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{recipe!r} at width {width}: {error}") from error


def _keywords(arrays: Offline, call: str, settings: dict[str, str], x: New) -> dict[str, Any]:
    one_float, each_row = New((), "float32"), New(x.shape[:1], "float32")
    tensors = {
        **dict.fromkeys(("x", "residual", "gate", "up"), x),
        **dict.fromkeys(("weight", "bias", "residual_gate", "ada_scale", "ada_shift"), x._replace(shape=x.shape[1:])),
        **{"scale": one_float, "amax": one_float, "mean": each_row, "inverse_rms": each_row},
        **{"valid_rows": New((), "int32"), "group_offsets": New((8,), "int32"), "random_state": New((2,), "int64")},
    }
    keywords: dict[str, Any] = {}
    for name, text in (dict.fromkeys(("gate", "up") if call == "glu" else ("x",), "") | settings).items():
        if name in tensors and not re.match(r"[\d.]", text):
            keywords[name] = arrays.empty(tensors[name]._replace(dtype=text or tensors[name].dtype))
        elif name not in _IN_PLACE:
            keywords[name] = json.loads(text) if re.match(r"-?\d|true$|false$", text) else text or True
    keywords |= {name: keywords.get(source) for name, source in _IN_PLACE.items() if name in settings}
    of_format = {name: keywords.pop(name) for name in Format.FIELDS[1:] if name in keywords}
    if "quantize" in keywords or "format" in keywords or of_format:
        format = Format(keywords.pop("quantize", None) or keywords.pop("format", None), **of_format)
        keywords["format" if call == "quantize" else "quantize"] = format
    return keywords


def _warm_backward(arrays: Offline) -> None:
    function, filled = arrays.last_launch
    if "data" in filled:
        raise ValueError("backward must be left out of a recipe that quantizes")
    saved = _gradients.to_save(filled)
    wanted = {name: _gradients.like(filled[name]) for name in _native.INPUT_NAMES if filled[name] is not None}
    grad, total = (filled[name] and arrays.empty(_gradients.like(filled[name])) for name in ("out", "residual_out"))
    # Eager calls share one gradient between x and the residual, and leave out that of a sum that nothing used.
    for sum_grad, unwanted in itertools.product({None, total}, {None, total and "residual"}):
        some = {name: new for name, new in wanted.items() if name != unwanted}
        _gradients.gradients(arrays, function, saved, grad, sum_grad, some)
