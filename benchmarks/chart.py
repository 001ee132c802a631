"""Print the table of docs/performance.md and draw its chart, from what `run.py --json` wrote.

python benchmarks/chart.py figures.json docs/performance.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from run import HAND_WRITTEN, PEERS

SIZES = {"small": "#9ecae1", "large": "#08519c"}


def microseconds(results, system, row):
    seconds = results[system].get(row, {}).get("seconds")
    return seconds and seconds * 1e6


def against_the_best(results, row):
    """irjit's time, and the best peer's time and name."""
    times = ((microseconds(results, peer, row), peer) for peer in PEERS)
    return microseconds(results, "irjit", row), *min(found for found in times if found[0])


def shown(time):
    return "-" if time is None else f"{time:,.1f}" if time < 100 else f"{time:,.0f}"


def print_table(results, names):
    print(
        "| Workload |" + "".join(f" {size}: irjit | best peer | ratio | loops |" for size in SIZES)
    )
    print("|---|" + "--:|" * 4 * len(SIZES))
    for name in names:
        cells = [name]
        for size in SIZES:
            ours, theirs, peer = against_the_best(results, f"{name}/{size}")
            loops = microseconds(results, HAND_WRITTEN, f"{name}/{size}")
            cells += [shown(ours), f"{shown(theirs)} {peer}", f"{theirs / ours:.2f}", shown(loops)]
        print(f"| {' | '.join(cells)} |")


def draw(results, names, path):
    def ratio(name, size):
        ours, theirs, _ = against_the_best(results, f"{name}/{size}")
        return theirs / ours

    names = sorted(names, key=lambda name: ratio(name, "large"))
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 7), layout="constrained")
    for size, colour in SIZES.items():
        axes.plot([ratio(name, size) for name in names], names, "o", color=colour, label=size)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="the best peer's time over irjit's")
    axes.set_xticks([1, 2, 4, 8, 16, 32, 64], [f"{2**k}x" for k in range(7)])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    figures = json.loads(Path(sys.argv[1]).read_text())
    workloads = list(dict.fromkeys(row.split("/")[0] for row in figures["irjit"]))
    print_table(figures, workloads)
    draw(figures, workloads, sys.argv[2])
