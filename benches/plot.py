"""Draws throughput against size and against degree, from the tables of the `elements` benchmark.

python3 benches/plot.py TITLE FIGURE.svg BY_SIZE.csv BY_DEGREE.csv
"""

import argparse
import csv
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

OWN_NAMES = {"ceed": "sumfact, through libCEED", "c": "sumfact, from C", "rust": "sumfact, from Rust"}


def draw(axes: Axes, table: Path, column: str) -> None:
    """Draws a line for each interface. The table has one problem."""
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for interface in dict.fromkeys(row["interface"] for row in rows):
        own = [row for row in rows if row["interface"] == interface]
        points = sorted((int(row[column]), int(row["unknowns"]) / float(row["us"])) for row in own)
        style = "o-" if interface in OWN_NAMES else "s--"
        axes.plot(*zip(*points), style, markersize=4, label=OWN_NAMES.get(interface, interface))
    degree = f", degree {rows[0]['degree']}" if column != "degree" else ""
    axes.set(title=rows[0]["problem"] + degree, xlabel=column, ylabel="million unknowns a second")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("title")
    for name in ("figure", "by_size", "by_degree"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    # Text stays text, and the same tables give the same file.
    plt.rcParams["svg.fonttype"] = "none"
    plt.rcParams["svg.hashsalt"] = "sumfact"
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    draw(left, arguments.by_size, "unknowns")
    draw(right, arguments.by_degree, "degree")
    left.set_xscale("log")
    figure.legend(handles=left.get_lines(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(arguments.title)
    figure.savefig(arguments.figure, metadata={"Date": None})


if __name__ == "__main__":
    main()
