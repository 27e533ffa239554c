"""Draws the README's chart from the table of latencies in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
from models import NETWORKS

DOCS = Path(__file__).parents[1] / "docs"
SHOWN = {"frozen": "#1f4e9c", "not frozen": "#7fa6e0", "ONNX Runtime": "#e08a2e", "TorchScript": "#999999"}


def read_table() -> dict[str, dict[str, str]]:
    (table,) = re.findall(r"^\| Workload \| frozen .*\n(?:\|.*\n)+", (DOCS / "performance.md").read_text(), re.M)
    head, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return {row[0]: dict(zip(head, row)) for row in rows if row[0] in NETWORKS}


def main() -> None:
    rows, width = read_table(), 1 / (len(SHOWN) + 1)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(10, 3), layout="constrained")
    for number, (engine, colour) in enumerate(SHOWN.items()):
        speeds = [float(row["eager"]) / float(row[engine] or "inf") for row in rows.values()]
        places = [position + (number - (len(SHOWN) - 1) / 2) * width for position in range(len(rows))]
        axes.bar(places, speeds, width, color=colour, label=f"tensorscript, {engine}" if "frozen" in engine else engine)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(rows)), list(rows), rotation=20, ha="right")
    axes.set_ylabel("Speed over eager PyTorch")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
