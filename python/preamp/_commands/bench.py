"""Times common chains in bfloat16, beside a copy.

It takes the GPU if PyTorch has one, and otherwise the CPU through NumPy.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

import preamp
from preamp._tracing import HAS_TORCH

if HAS_TORCH:
    import torch

Calls = Sequence[Callable[[], object]]

_SETS = 4  # of inputs, so that a large call finds nothing in a cache
_REPEATS = 7

# Each takes x, a second tensor and a weight; the number is the bytes that it moves for each element.
_CHAINS: dict[str, tuple[float, Callable[..., object]]] = {
    "copy": (4, lambda x, *_: x.copy() if isinstance(x, np.ndarray) else x.clone()),
    "RMSNorm": (4, lambda x, _, w: preamp.rms_norm(x, w)),
    "add, RMSNorm, FP8 1x128": (7.03, lambda x, r, w: preamp.rms_norm(x, w, residual=r, quantize="fp8_1x128")),
    "RMSNorm, MXFP8": (3.03, lambda x, _, w: preamp.rms_norm(x, w, quantize="mxfp8")),
    "SiLU gate, FP8 per row": (5, lambda x, up, _: preamp.glu(x, up, quantize="fp8_row")),
    "Hadamard 32": (4, lambda x, *_: preamp.hadamard(x, 32)),
    "add, RMSNorm, Hadamard 32, MXFP4": (
        6.53,
        lambda x, r, w: preamp.rms_norm(x, w, residual=r, rotate=32, quantize="mxfp4"),
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cuda", "cpu"], type=str.lower)
    parser.add_argument(
        "--rows", type=int, nargs="+", help="by default a few, and enough to fill the memory's bandwidth"
    )
    parser.add_argument("--width", type=int, default=4096, help="a multiple of 32")


def run(arguments: argparse.Namespace) -> None:
    has_gpu = HAS_TORCH and torch.cuda.is_available()
    if arguments.device == "cuda" and not has_gpu:
        raise RuntimeError("--device cuda needs PyTorch and a GPU; `python -m preamp info` says what is missing")
    on_gpu, width = has_gpu and arguments.device != "cpu", arguments.width
    row_counts = arguments.rows or [16, 16384 if on_gpu else 2048]
    if width < 1 or width % 32 != 0 or min(row_counts) < 1:
        raise ValueError(
            f"--width must be a positive multiple of 32, and --rows positive; got {width} and {row_counts}"
        )
    table = [torch.cuda.get_device_name() if on_gpu else "CPU", f"{'Chain':<34}{'Shape':>16}{'us':>10}{'GB/s':>8}"]
    for rows in row_counts:
        sets = [[_random(shape, on_gpu) for shape in ((rows, width), (rows, width), (width,))] for _ in range(_SETS)]
        for name, (moved, chain) in _CHAINS.items():
            print(f"[{len(table) - 1}/{len(row_counts) * len(_CHAINS)}] {name}", file=sys.stderr, flush=True)
            taken = _time([functools.partial(chain, *inputs) for inputs in sets], on_gpu)
            table.append(
                f"{name:<34}{f'[{rows}, {width}]':>16}{taken:>10.1f}{moved * rows * width / taken / 1e3:>8.0f}"
            )
    print("\n".join(table))


def _random(shape: tuple[int, ...], on_gpu: bool) -> Any:
    if on_gpu:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16)


def _time(calls: Calls, on_gpu: bool) -> float:
    """Microseconds a call. On a GPU they are replayed from a graph, which leaves Python out."""
    turns = 16 if on_gpu else 1

    def run_all() -> None:
        for _ in range(turns):
            _ = [call() for call in calls]

    run_all()
    step = run_all
    if on_gpu:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run_all()
        step = graph.replay
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        step()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6 / (turns * len(calls))
