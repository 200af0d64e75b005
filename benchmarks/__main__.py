"""Times preamp and its peers on the GPU if there is one, else the CPU, and writes JSON, tables and a chart."""

import argparse
import importlib.metadata
import itertools
import json
import math
import os
import platform
import re
import secrets
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks import first_call, list_report, norm_report, report, sweep_report, timing
from benchmarks.cases import CHAINS, CPU_ONLY_CHAINS, cases
from benchmarks.contenders import CONTENDERS, installed
from benchmarks.measure import AnyCase, ListedCase, empty_launch, gemm_rate, measure, roof_rate, through_cpp
from benchmarks.norm_cases import norm_cases
from benchmarks.rotations import rotation_cases
from benchmarks.sweep import DrawnCase, drawn_cases
from benchmarks.training import training_cases

DISTRIBUTIONS = {"flashinfer": "flashinfer-python", "cudnn": "nvidia-cudnn-frontend", "quack": "quack-kernels"}
LISTED_SUITES: dict[str, Callable[[str], Sequence[AnyCase]]] = {"rotations": rotation_cases, "training": training_cases}
SUITES = ["chains", "norms", *LISTED_SUITES, "sweep"]
# A shared CPU's memory may be twice as fast at one moment as at another, so its roof is timed throughout.
CASES_PER_ROOF = 8
MODEL_WIDTHS = [2880, 4096, 5120, 7168, 8192]
# (rows, width). Tuning torch.compile takes seconds a case, so some row counts have one width only.
DEFAULT_SHAPES = {
    "cuda": [*itertools.product([32, 1024, 16384], MODEL_WIDTHS), *itertools.product([1, 128, 256, 4096], [4096])],
    "cpu": list(itertools.product([32, 2048], [2880, 4096])),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--widths", type=int, nargs="+")
    parser.add_argument("--chains", default="", help="a regular expression that names must contain")
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:], help="by default, all that are installed")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="of the sweep; by default a fresh one"
    )
    parser.add_argument("--draws", type=int, default=200, help="cases of the sweep")
    parser.add_argument("--cpp", type=Path, help="the program that times the sweep through C++")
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


def choose_cases(arguments: argparse.Namespace, suite: str) -> list[AnyCase]:
    device, shapes = arguments.device, None
    if arguments.rows or arguments.widths:
        shapes = list(itertools.product(arguments.rows or [32, 16384], arguments.widths or MODEL_WIDTHS))
    chains = CHAINS if device == "cuda" else CHAINS + CPU_ONLY_CHAINS
    every: Sequence[AnyCase]
    if suite == "sweep":
        every = drawn_cases(device, arguments.seed, arguments.draws)
    elif suite in LISTED_SUITES:
        every = LISTED_SUITES[suite](device)
    else:
        every = (
            norm_cases(device, shapes) if suite == "norms" else cases(chains, shapes or DEFAULT_SHAPES[device], device)
        )
    return [case for case in every if re.search(arguments.chains, case.name)]


def run_suite(arguments: argparse.Namespace, suite: str, chosen: list[AnyCase]) -> str:
    device = arguments.device
    names = installed(device) if arguments.peers is None else ["preamp", *arguments.peers]
    if suite == "training" and arguments.peers != []:
        names = ["preamp", "torchao"]
    results = describe(device, names) | {"roof_bytes_per_us": roof_rate(device)}
    if device == "cuda":
        results["flops_per_us"] = gemm_rate()
        timing.release_graphs()
        if suite == "chains":
            results["first_call_ms"] = first_call.measure()
    order = [(case.name, case.variant) for case in chosen]
    records, rates = [], [results["roof_bytes_per_us"]]
    for record in measure(chosen, names, device, arguments.processes):
        records.append(record)
        if device == "cpu" and len(records) % CASES_PER_ROOF == 0:
            rates.append(roof_rate(device))
    results["roof_bytes_per_us"] = statistics.median(rates)
    results["cases"] = sorted(records, key=lambda case: order.index((case["chain"], case["variant"])))
    for case, record in zip(chosen, results["cases"], strict=True):
        if isinstance(case, ListedCase):
            roof = case.bytes_moved / results["roof_bytes_per_us"]
            record["goal_us"] = case.goal(roof, record["elementwise_us"], results.get("flops_per_us", 0))
    if drawn := [case for case in chosen if isinstance(case, DrawnCase)]:
        results |= {"seed": arguments.seed, "empty_us": empty_launch(device)}
        times = through_cpp(drawn, arguments.cpp) if arguments.cpp else [math.nan] * len(drawn)
        for case, record, time in zip(drawn, results["cases"], times, strict=True):
            record |= {"large": case.is_large, "cpp_us": None if math.isnan(time) else time}

    arguments.output.mkdir(parents=True, exist_ok=True)
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 2))
    path = arguments.output / (device if suite == "chains" else f"{device}-{suite}")
    path.with_suffix(".json").write_text(json.dumps(rounded) + "\n")
    if suite == "sweep":
        return sweep_report.write(rounded, path.with_suffix(".md"))
    if suite in LISTED_SUITES:
        return list_report.write(rounded, path.with_suffix(".md"), suite.capitalize())
    return (norm_report.write if suite == "norms" else report.write)(rounded, arguments.output)


def main() -> None:
    arguments = parse_arguments()
    if arguments.device == "cpu":
        timing.keep_freed_memory()
    for suite in arguments.suites:
        if chosen := choose_cases(arguments, suite):
            print(run_suite(arguments, suite, chosen))


if __name__ == "__main__":
    main()
