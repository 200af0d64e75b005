"""Times cases. Compiling the peers takes far longer than timing them, so processes compile side by side and then
take the device in turns."""

import functools
import math
import multiprocessing
import os
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks import timing
from benchmarks.cases import INPUT_SETS, Case
from benchmarks.contenders import CONTENDERS, Call
from benchmarks.norm_cases import NormCase
from benchmarks.norm_contenders import NORM_CONTENDERS
from benchmarks.rotations import RotationCase
from benchmarks.sweep import DrawnCase
from benchmarks.training import TrainingCase

Record = dict[str, Any]
AnyCase = Case | NormCase | DrawnCase
ListedCase = RotationCase | TrainingCase | DrawnCase  # these know their contenders and their goals


def roof_rate(device: str) -> float:
    """Bytes a microsecond that an elementwise kernel moves, on tensors far larger than any cache."""
    sets = torch.randn(INPUT_SETS, 16384, 4096, dtype=torch.bfloat16, device=device)
    outs = torch.empty_like(sets)
    calls = [functools.partial(torch.neg, x, out=out) for x, out in zip(sets, outs, strict=True)]
    moved = 2 * sets[0].nbytes
    return moved / (timing.replayed(calls, moved) if device == "cuda" else timing.on_host(calls, INPUT_SETS))


def empty_launch(device: str) -> float:
    """Microseconds of an elementwise kernel on one element."""
    calls = [torch.ones(1, device=device).neg for _ in range(INPUT_SETS)]
    return timing.replayed(calls, 8) if device == "cuda" else timing.on_host(calls, 200)


def through_cpp(cases: Sequence[DrawnCase], program: Path) -> list[float]:
    lines = "\n".join(case.for_cpp() for case in cases)
    return [float(time) for time in subprocess.check_output([program, cases[0].device], input=lines, text=True).split()]


def gemm_rate() -> float:
    """Floating-point operations a microsecond in a large bfloat16 product on the GPU."""
    size = 8192
    sets = torch.randn(INPUT_SETS, size, size, dtype=torch.bfloat16, device="cuda")
    return 2 * size**3 / timing.replayed([functools.partial(torch.mm, x, x.T) for x in sets], sets.nbytes)


def _call(name: str, case: AnyCase, inputs: Any) -> Call | None:
    if isinstance(case, ListedCase):
        return case.call(name, inputs)
    return CONTENDERS[name](case, inputs) if isinstance(case, Case) else NORM_CONTENDERS[name](case, inputs)


def _time(case: AnyCase, calls: timing.Calls) -> float:
    if case.device == "cuda":
        return timing.replayed(calls, case.bytes_moved)
    return timing.on_host(calls, INPUT_SETS * min(max(2**22 // case.bytes_moved, 1), 50), repeats=3)


class PeerCrashedError(Exception):
    """Its kernel faulted, after which the process cannot use the GPU."""


def _warm_up(case: AnyCase, names: list[str], crashed: Sequence[str] = ()) -> Record:
    """Compiles and tunes. A peer that fails on a case is recorded as such."""
    record: Record = {"chain": case.name, "variant": case.variant, "rows": case.rows, "width": case.width}
    record |= {"bytes": case.bytes_moved, "us": {}, "host_us": {}, "failed": dict.fromkeys(crashed, "a fault")}
    inputs = case.make_inputs()
    for name in (name for name in names if name not in crashed):
        try:
            if (call := _call(name, case, inputs)) is not None:
                call()
                record["us"][name] = None
        except Exception as error:
            if name == "preamp":
                raise
            record["failed"][name] = type(error).__name__
        try:
            getattr(torch, case.device).synchronize()
        except RuntimeError as error:
            raise error if name == "preamp" else PeerCrashedError(name) from None
    return record


def _measure(case: AnyCase, record: Record) -> Record:
    sets = [case.make_inputs() for _ in range(INPUT_SETS)]
    record["elementwise_us"] = _time(case, [inputs.x.neg for inputs in sets])
    # A shared CPU has slow spells, so there the contenders take turns and each keeps its best.
    for name in list(record["us"]) * (3 if case.device == "cpu" else 1):
        calls = [call for inputs in sets if (call := _call(name, case, inputs))]
        record["us"][name] = min(_time(case, calls), record["us"][name] or math.inf)
        if case.times_host and (name != "eager" or "," not in case.name):
            record["host_us"][name] = timing.on_host(calls, 4 if "calls" in case.name else 100, repeats=9)
    return record


def _tune_in_turns(lock: Any) -> None:
    """Inductor picks kernels by timing them, which another process's tuning would spoil."""
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmark = benchmarker.benchmark_gpu

    def alone(*arguments: Any, **options: Any) -> Any:
        with lock:
            return benchmark(*arguments, **options)

    benchmarker.benchmark_gpu = alone  # type: ignore[method-assign]


def _work(names: list[str], jobs: Any, results: Any, lock: Any, all_compiled: Any) -> None:
    """Its results are a case with its record or with the name of a peer that crashed, and last a None."""
    _tune_in_turns(lock)
    mine = []
    for case, crashed in iter(jobs.get, None):
        try:
            mine.append((case, _warm_up(case, names, crashed)))
        except PeerCrashedError as error:
            results.put((case, str(error)))
            mine.clear()
            break
        torch.cuda.empty_cache()
        print(".", end="", file=sys.stderr, flush=True)
    all_compiled.wait()
    with lock:
        for case, record in mine:
            results.put((case, _measure(case, record)))
        if mine:
            timing.release_graphs()
    # Exiting tears down a CUDA context, which would disturb whoever is timing.
    all_compiled.wait()
    results.put(None)


def _in_processes(jobs: dict[AnyCase, list[str]], names: list[str], processes: int) -> Iterator[tuple[AnyCase, Any]]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    shared = waiting, results, _, _ = context.Queue(), context.Queue(), context.RLock(), context.Barrier(processes)
    for job in [*jobs.items(), *[None] * processes]:
        waiting.put(job)
    workers = [context.Process(target=_work, args=(names, *shared), daemon=True) for _ in range(processes)]
    for worker in workers:
        worker.start()
    while processes:
        try:
            result = results.get(timeout=1)
        except queue.Empty:
            if any(worker.exitcode for worker in workers):
                raise RuntimeError("a benchmark process failed") from None
            continue
        if result is None:
            processes -= 1
        else:
            yield result
    waiting.cancel_join_thread()
    for worker in workers:
        worker.join()


def measure(cases: Sequence[AnyCase], names: list[str], device: str, processes: int) -> Iterator[Record]:
    if device == "cpu" or processes == 1:
        yield from (_measure(case, _warm_up(case, names)) for case in cases)
        return
    # The cases of a process that a peer has crashed start again, and that peer leaves out the one.
    left: dict[AnyCase, list[str]] = {case: [] for case in cases}
    while left:
        for case, outcome in _in_processes(left, names, min(processes, len(left))):
            if isinstance(outcome, str):
                left[case].append(outcome)
            else:
                del left[case]
                yield outcome
