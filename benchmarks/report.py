"""Turns results into Markdown tables and a chart."""

import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cases import CHAINS, CPU_ONLY_CHAINS

Record = dict[str, Any]
CHAIN_BY_NAME = {chain.name: chain for chain in CHAINS + CPU_ONLY_CHAINS}
CHART_WIDTH = 4096


def best_peer(case: Record) -> tuple[float, str]:
    return min(((us, name) for name, us in case["us"].items() if name != "preamp"), default=(float("nan"), "none"))


def elementwise(results: Record, rows: int, width: int) -> float:
    cases = [case for case in results["cases"] if (case["rows"], case["width"]) == (rows, width)]
    return float(statistics.median(case["elementwise_us"] for case in cases))


def goal(case: Record, results: Record) -> float:
    """The most microseconds that preamp aims to take."""
    chain, roof, peer = CHAIN_BY_NAME[case["chain"]], case["bytes"] / results["roof_bytes_per_us"], best_peer(case)[0]
    if results["device"] == "cpu":
        return float(case["us"].get("compile", peer) / (1 if chain.is_single else 2))
    if case["rows"] <= 128:
        return float(max(1.2 * elementwise(results, case["rows"], case["width"]), peer / 2))
    if case["rows"] <= 4096:
        return float(min(roof / 0.85 + 2, peer))
    if chain.rotate and chain.is_four_bit and "H200" in results["hardware"]:
        return float(roof / 0.8)
    return float(roof / (0.9 if chain.rotate or chain.is_four_bit else 0.95))


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    lines = [[*map(str, header)], *([*map(str, row)] for row in rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _by_width(cases: list[Record], cell: Callable[[Record], str]) -> str:
    widths = sorted({case["width"] for case in cases})
    cells = {(case["chain"], case["width"]): cell(case) for case in cases}
    chains = dict.fromkeys(case["chain"] for case in cases)
    return table(["Chain", *widths], ([chain, *(cells.get((chain, w), "") for w in widths)] for chain in chains))


def cell(case: Record, results: Record, goal: float, shows_share: bool) -> str:
    ours, (peer, name) = case["us"]["preamp"], best_peer(case)
    digits = 2 if ours < 10 else 1 if ours < 100 else 0
    share = f" ({case['bytes'] / results['roof_bytes_per_us'] / ours:.0%})" if shows_share else ""
    mark = "" if ours <= goal else "†"
    return f"**{ours:.{digits}f}**{mark}{share} / {peer:.{digits}f} {name.removesuffix('_kernel')}"


def conditions(results: Record) -> str:
    return (
        f"With {', '.join(f'{package} {version}' for package, version in results['versions'].items())}. "
        f"The roof is {results['roof_bytes_per_us'] / 1000:.0f} GB/s. A cell has **preamp's microseconds** (its share "
        "of the roof) / the best peer's. † marks a time over its goal."
    )


def failures(results: Record) -> list[str]:
    failed = sorted({f"{name} on {case['chain']}" for case in results["cases"] for name in case["failed"]})
    return [f"Peers that raised an error on some shapes: {'; '.join(failed)}."] if failed else []


def _times(results: Record) -> list[str]:
    sections = []
    for rows in sorted({case["rows"] for case in results["cases"]}, reverse=True):
        cases = [case for case in results["cases"] if case["rows"] == rows]
        met = sum(case["us"]["preamp"] <= goal(case, results) for case in cases)
        floor = {case["width"]: elementwise(results, rows, case["width"]) for case in cases}
        sections += [
            f"## {rows} row{'s' * (rows != 1)}",
            f"{met} of {len(cases)} cases meet their goal. "
            f"An elementwise kernel takes {', '.join(f'{floor[width]:.2f}' for width in sorted(floor))}.",
            _by_width(cases, lambda case: cell(case, results, goal(case, results), case["rows"] > 1024)),
        ]
    return sections


def _overheads(results: Record) -> list[str]:
    cases = [case for case in results["cases"] if case["host_us"]]
    names = list(dict.fromkeys(name for case in cases for name in case["host_us"]))

    def median(chain: str, name: str) -> str:
        times = [case["host_us"][name] for case in cases if case["chain"] == chain and name in case["host_us"]]
        return f"{statistics.median(times):.1f}" if times else ""

    chains = dict.fromkeys(case["chain"] for case in cases)
    first = results["first_call_ms"]
    return [
        "## Host time of one Python call",
        "Microseconds at 32 rows: the median over widths.",
        table(["Chain", *names], ([chain, *(median(chain, name) for name in names)] for chain in chains)),
        "## First call of a kernel",
        table(
            ["Milliseconds", "First in the process", "Median of the others", "Slowest of the others"],
            (
                [name, *(f"{t:.1f}" for t in (ms[0], statistics.median(ms[1:]), max(ms[1:])))]
                for name, ms in first.items()
            ),
        ),
    ]


def _draw(results: Record, path: Path) -> None:
    rows = max(case["rows"] for case in results["cases"])
    width = min((case["width"] for case in results["cases"]), key=lambda width: abs(width - CHART_WIDTH))
    cases = [case for case in results["cases"] if (case["rows"], case["width"]) == (rows, width)][::-1]
    figure = Figure(figsize=(8.5, 1.2 + 0.36 * len(cases)), layout="constrained")
    axes = figure.subplots()
    series = {
        "preamp": (0.2, "#1f6feb", [(case["us"]["preamp"], "") for case in cases]),
        "best peer": (-0.2, "#a8b1bb", [best_peer(case) for case in cases]),
    }
    for label, (offset, colour, times) in series.items():
        shares = [100 * c["bytes"] / results["roof_bytes_per_us"] / us for c, (us, _) in zip(cases, times, strict=True)]
        bars = axes.barh([index + offset for index in range(len(cases))], shares, 0.4, color=colour, label=label)
        axes.bar_label(bars, [f"{us:.0f} µs {name}" for us, name in times], padding=3, fontsize=7)
    axes.axvline(100, color="black", linewidth=0.6, linestyle=":")
    axes.set_yticks(range(len(cases)), [case["chain"] for case in cases])
    axes.set(xlabel="% of the memory roof", title=f"[{rows}, {width}] bf16 on {results['hardware']}")
    axes.margins(x=0.2, y=0.01)
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def write(results: Record, folder: Path) -> str:
    device = results["device"]
    _draw(results, folder / f"{device}.svg")
    sections = [
        f"# Times on {results['hardware']}",
        f"{conditions(results)} Columns are widths.",
        f"![Share of the roof]({device}.svg)",
        *_times(results),
        *(_overheads(results) if device == "cuda" else []),
        *failures(results),
    ]
    text = "\n\n".join(sections) + "\n"
    (folder / f"{device}.md").write_text(text)
    return text
