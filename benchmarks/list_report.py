"""Turns the results of a suite whose cases carry their goals into a Markdown table, a line for each case."""

from pathlib import Path

from benchmarks.report import Record, best_peer, failures, table


def format_time(us: float | None) -> str:
    return "" if us is None or us != us else f"{us:.{2 if us < 10 else 1 if us < 100 else 0}f}"


def _line(case: Record, results: Record) -> list[str]:
    ours, goal, (peer, name) = case["us"]["preamp"], case["goal_us"], best_peer(case)
    share = f"{case['bytes'] / results['roof_bytes_per_us'] / ours:.0%}" if case["bytes"] > 2**24 else ""
    ours_cell = f"**{format_time(ours)}**{'†' if goal and ours > goal else ''}"
    peer_cell = f"{format_time(peer)} {name}" if len(case["us"]) > 1 else ""
    return [
        case["chain"],
        case["variant"],
        ours_cell,
        share,
        format_time(goal),
        peer_cell,
        format_time(case["elementwise_us"]),
    ]


def write(results: Record, path: Path, title: str) -> str:
    header = ["Case", "Input", "preamp", "Share of the roof", "Goal", "Best peer", "`torch.neg`"]
    timed = [case for case in results["cases"] if case["host_us"]]
    hosts = [[case["chain"], case["variant"], format_time(case["host_us"]["preamp"])] for case in timed]
    sections = [
        f"# {title} on {results['hardware']}",
        f"With {', '.join(f'{package} {version}' for package, version in results['versions'].items())}. "
        f"The roof is {results['roof_bytes_per_us'] / 1000:.0f} GB/s. Times are microseconds, and † marks one over its "
        "goal.",
        table(header, (_line(case, results) for case in results["cases"])),
        *(["Host time of one Python call:", table(["Case", "Input", "preamp"], hosts)] if hosts else []),
        *failures(results),
    ]
    text = "\n\n".join(sections) + "\n"
    path.write_text(text)
    return text
