"""Tables and a plot of a race's results.

python -m benchmarks.standings RESULTS.json PLOT.svg
"""

import json
import statistics
import sys
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

SUITES = {"headline": "Tuned on", "held_out": "Kept aside"}
HTTP_FROM = 0.05  # Seconds. A quicker peer is done before a job could be stored and handed out.


@dataclass(frozen=True)
class Standing:
    suite: str
    task: str
    shape: list[int]
    ours: float
    peers: dict[str, dict]
    http: float | None = None

    @property
    def fastest(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name]["seconds"])

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest]["seconds"] / self.ours

    def line(self) -> str:
        theirs = self.peers[self.fastest]
        peer, over = (self.fastest, "") if theirs["finished"] else ("None finished", "over ")
        size = " x ".join(f"{side:,}" for side in self.shape)
        cells = self.task, size, _ms(self.ours), peer, over + _ms(theirs["seconds"])
        is_served = self.http and theirs["seconds"] >= HTTP_FROM
        served = f"{over}{theirs['seconds'] / self.http:.1f}x" if is_served else ""
        return f"| {' | '.join(cells)} | {over}{self.ratio:.1f}x | {served} |"


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.02 else 0}f}"


def tables(results: list[dict]) -> str:
    lines = []
    for suite, entries in groupby(results, key=lambda entry: entry["suite"]):
        standings = [Standing(**entry) for entry in entries]
        mean = statistics.geometric_mean(standing.ratio for standing in standings)
        lines += [
            f"\n| {SUITES.get(suite, suite)} | Size | Our ms | Fastest peer | Its ms | Ratio | By HTTP |",
            "|---|---|---|---|---|---|---|",
            *(standing.line() for standing in standings),
            f"| Geometric mean | | | | | {mean:.1f}x | |",
        ]
    return "\n".join(lines)


def plot(results: list[dict], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    grid = [Standing(**entry) for entry in results if entry["suite"] in SUITES]
    grid.sort(key=lambda standing: (standing.task.partition(":")[0], standing.ratio))
    figure = Figure(figsize=(9, 1 + len(grid) / 4), layout="constrained")
    axes = figure.subplots()
    for suite, label in SUITES.items():
        rows = [row for row, standing in enumerate(grid) if standing.suite == suite]
        bars = axes.barh(rows, [grid[row].ratio - 1 for row in rows], left=1, label=label)
        axes.bar_label(bars, [f"{grid[row].ratio:.1f}" for row in rows], padding=2, fontsize=8)
    axes.set_yticks(range(len(grid)), [standing.task for standing in grid], fontsize=8)
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer, to 1e-6", ylim=(-1, len(grid)))
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    raced = json.loads(Path(sys.argv[1]).read_text())
    print(tables(raced))
    plot(raced, Path(sys.argv[2]))
