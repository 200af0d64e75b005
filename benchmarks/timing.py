"""Clocks. Each returns microseconds a call, as a median."""

import contextlib
import ctypes
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from benchmarks.cases import INPUT_SETS

Calls = Sequence[Callable[[], object]]


def _rotate(calls: Calls, count: int) -> None:
    """Each set's outputs live until its next turn, so neighbouring calls never write the same memory."""
    outputs: list[object] = [None] * len(calls)
    for turn in range(count):
        outputs[turn % len(calls)] = calls[turn % len(calls)]()


@functools.cache
def _capture_context() -> tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]:
    """A stream, and a graph whose pool every other shares, which spares each an allocation from the driver."""
    stream, anchor = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(anchor, stream=stream):
        torch.zeros(1, device="cuda")
    return stream, anchor


@contextlib.contextmanager
def on_capture_stream(device: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_context()[0]):
        yield


def release_graphs() -> None:
    _capture_context.cache_clear()
    torch.cuda.empty_cache()


def replayed(calls: Calls, bytes_moved: int) -> float:
    """Device time, from back-to-back replays of a CUDA graph."""
    count = INPUT_SETS * min(max(2**28 // bytes_moved, 2), 24)
    stream, anchor = _capture_context()
    graph = torch.cuda.CUDAGraph()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        _rotate(calls, 1)
        graph.capture_begin(pool=anchor.pool())
        _rotate(calls, count)
        graph.capture_end()
        for event in events:
            graph.replay()
            event.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events[2:]))) * 1000 / count


def keep_freed_memory() -> None:
    """Whether glibc has returned a block to the system is chance, and faulting it back costs more than most chains."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def on_host(calls: Calls, count: int, repeats: int = 15) -> float:
    """Wall time. On a GPU `count` is small enough that the launch queue never fills, so this is host time alone."""
    times = []
    for _ in range(repeats + 3):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        start = time.perf_counter()
        _rotate(calls, count)
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]) * 1e6 / count
