"""The time of a kernel's first call in a fresh process: with an empty cache, and then from the disk cache."""

import json
import os
import subprocess
import sys
import tempfile
import time

import torch

from benchmarks.cases import CHAINS, Case
from benchmarks.contenders import with_preamp


def measure() -> dict[str, list[float]]:
    """Milliseconds for each chain. The first of each list includes loading NVRTC and opening the device."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PREAMP_CACHE_DIR": cache}
        command = [sys.executable, "-m", "benchmarks.first_call"]
        return {name: json.loads(subprocess.check_output(command, env=env)) for name in ("compiled", "cached")}


def _time_first_calls() -> list[float]:
    times = []
    for chain in reversed(CHAINS):
        case = Case(chain, 1024, 4096, "cuda")
        call = with_preamp(case, case.make_inputs())
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000)
    return times


if __name__ == "__main__":
    print(json.dumps(_time_first_calls()))
