"""Turns the results of the norms into a Markdown table."""

import statistics
from pathlib import Path

from benchmarks.norm_cases import SMALL_SHAPE, TUNED_WIDTHS
from benchmarks.report import Record, best_peer, cell, conditions, failures, table


def goal(case: Record, results: Record) -> float:
    """The most microseconds that preamp aims to take."""
    if results["device"] == "cpu":
        return float(case["us"]["eager"])
    if (case["rows"], case["width"]) == SMALL_SHAPE:
        return float("inf")
    share = 0.8
    if case["width"] in TUNED_WIDTHS and "over" not in case["variant"]:
        share = 0.95 if case["chain"].endswith("forward") else 0.9
    return float(case["bytes"] / results["roof_bytes_per_us"] / share)


def _host_times(cases: list[Record]) -> list[str]:
    names = list(dict.fromkeys(name for case in cases for name in case["host_us"]))
    rows = (
        [case["chain"], *(f"{case['host_us'][name]:.1f}" if name in case["host_us"] else "" for name in names)]
        for case in cases
    )
    return [
        f"## Host time of forward and backward through autograd, on {list(SMALL_SHAPE)}",
        table(["Norm", *names], rows),
    ]


def write(results: Record, folder: Path) -> str:
    steps = [case for case in results["cases"] if case["host_us"]]
    cases = [case for case in results["cases"] if not case["host_us"]]
    cells = {
        (case["variant"], case["chain"]): cell(
            case, results, goal(case, results), (case["rows"], case["width"]) != SMALL_SHAPE
        )
        for case in cases
    }
    variants, chains = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    ratios = [best_peer(case)[0] / case["us"]["preamp"] for case in cases if len(case["us"]) > 1]
    sections = [
        f"# Norms on {results['hardware']}",
        conditions(results)
        + (f" The best peer takes a median of {statistics.median(ratios):.2f} times as long." if ratios else ""),
        table(
            ["Input", *chains],
            ([variant, *(cells.get((variant, chain), "") for chain in chains)] for variant in variants),
        ),
        *(_host_times(steps) if steps else []),
        *failures(results),
    ]
    text = "\n\n".join(sections) + "\n"
    (folder / f"{results['device']}-norms.md").write_text(text)
    return text
