"""Ranks the cases of a sweep by their distance from the roof, or from an empty launch."""

import math
import statistics
from pathlib import Path

from benchmarks.list_report import format_time
from benchmarks.report import Record, best_peer, failures, table

NOISE = 1.05


def write(results: Record, path: Path) -> str:
    def roof(case: Record) -> float:
        return float(case["bytes"] / results["roof_bytes_per_us"])

    def nearness(case: Record) -> float:
        return float((roof(case) + (0 if case["large"] else results["empty_us"])) / case["us"]["preamp"])

    def line(case: Record) -> list[str]:
        ours, (peer, name) = case["us"]["preamp"], best_peer(case)
        peer_cell = "" if math.isnan(peer) else f"{format_time(peer)} {name}{'†' if ours > NOISE * peer else ''}"
        times = (f"**{format_time(ours)}**", format_time(case.get("cpp_us")))
        return [case["chain"], case["variant"], f"{nearness(case):.0%}", *times, peer_cell]

    ranked = sorted(results["cases"], key=nearness)
    large, small = ([case for case in ranked if case["large"] == wanted] for wanted in (True, False))
    compared = [case["us"]["preamp"] / best_peer(case)[0] for case in ranked if len(case["us"]) > 1]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    summary = (
        f"Seed {results['seed']}, with {versions}. "
        f"The roof is {results['roof_bytes_per_us'] / 1000:.0f} GB/s, and an empty launch takes "
        f"{results['empty_us']:.1f} µs. Times are microseconds."
    )
    if large:
        summary += (
            f" The median of the {len(large)} large cases is at {statistics.median(map(nearness, large)):.0%} of the "
            f"roof, and {sum(nearness(case) < 0.7 for case in large)} are under 70%."
        )
    if compared:
        summary += (
            f" Of the {len(compared)} cases that a peer ran, {sum(ratio > NOISE for ratio in compared)} are slower "
            f"than the best by over {NOISE - 1:.0%} (†); at the median the peer takes "
            f"{1 / statistics.median(compared):.2f} times as long."
        )
    columns = ["Python", "C++", "Best peer"]
    sections = [
        f"# Drawn cases on {results['hardware']}",
        summary,
        "## Large",
        table(["Case", "Input", "Share of the roof", *columns], map(line, large)),
        "## Smaller",
        table(["Case", "Input", "Share of the roof and a launch", *columns], map(line, small)),
        *failures(results),
    ]
    text = "\n\n".join(sections) + "\n"
    path.write_text(text)
    return text
