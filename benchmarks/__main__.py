"""Times every chain on the GPU if there is one, else the CPU, and writes JSON, a table and a chart."""

import argparse
import importlib.metadata
import itertools
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import torch

from benchmarks import first_call, report, timing
from benchmarks.cases import CHAINS, CPU_ONLY_CHAINS, cases
from benchmarks.contenders import CONTENDERS, installed
from benchmarks.measure import measure, roof_rate

DISTRIBUTIONS = {"flashinfer": "flashinfer-python", "cudnn": "nvidia-cudnn-frontend", "quack": "quack-kernels"}
MODEL_WIDTHS = [2880, 4096, 5120, 7168, 8192]
# (rows, width). Tuning torch.compile takes seconds a case, so some row counts have one width only.
DEFAULT_SHAPES = {
    "cuda": [*itertools.product([32, 1024, 16384], MODEL_WIDTHS), *itertools.product([1, 128, 256, 4096], [4096])],
    "cpu": list(itertools.product([32, 2048], [2880, 4096])),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--widths", type=int, nargs="+")
    parser.add_argument("--chains", default="", help="a regular expression that names must contain")
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:], help="by default, all that are installed")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 16), help="that compile for a GPU")
    parser.add_argument("--output", type=Path, default=Path("build/benchmark"), help="a folder")
    return parser.parse_args()


def describe(device: str, names: list[str]) -> dict[str, Any]:
    if device == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        isa = torch.backends.cpu.get_cpu_capability()
        hardware = f"{model[1] if model else platform.machine()} ({isa}), {torch.get_num_threads()} threads"
    packages = [DISTRIBUTIONS.get(name, name) for name in ["torch", *names] if name not in ("eager", "compile")]
    versions = {package: importlib.metadata.version(package) for package in packages}
    return {"device": device, "hardware": hardware, "versions": versions}


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    names = installed(device) if arguments.peers is None else ["preamp", *arguments.peers]
    chains = CHAINS if device == "cuda" else CHAINS + CPU_ONLY_CHAINS
    chains = [chain for chain in chains if re.search(arguments.chains, chain.name)]
    shapes = DEFAULT_SHAPES[device]
    if arguments.rows or arguments.widths:
        shapes = list(itertools.product(arguments.rows or [32, 16384], arguments.widths or MODEL_WIDTHS))
    chosen = cases(chains, shapes, device)
    if device == "cpu":
        timing.keep_freed_memory()
    results = describe(device, names) | {"roof_bytes_per_us": roof_rate(device)}
    if device == "cuda":
        timing.release_graphs()
        results["first_call_ms"] = first_call.measure()
    order = [(case.chain.name, case.width, case.rows) for case in chosen]
    records = measure(chosen, names, device, arguments.processes)
    results["cases"] = sorted(records, key=lambda case: order.index((case["chain"], case["width"], case["rows"])))

    arguments.output.mkdir(parents=True, exist_ok=True)
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 2))
    (arguments.output / f"{device}.json").write_text(json.dumps(rounded) + "\n")
    print(report.write(rounded, arguments.output))


if __name__ == "__main__":
    main()
