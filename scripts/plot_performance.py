#!/usr/bin/env python3
"""Draw the first table of docs/performance.md as docs/performance.svg."""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"


def first_table(page: str) -> list[dict[str, str]]:
    from_table = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    heads, _, *rows = (line.strip("| ").split(" | ") for line in takewhile(bool, from_table))
    return [dict(zip(heads, row, strict=True)) for row in rows]


def main() -> None:
    rows = first_table((DOCS / "performance.md").read_text(encoding="utf-8"))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quern", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(11, 5), layout="constrained", sharex=True)
    for panel, kind, title in zip(panels, ("pp", "tg"), ("Prompts", "Generation"), strict=True):
        own = [row for row in rows if kind in row["test"]]
        names = [f"{row['model']}, {row['test']}" for row in own]
        bars = panel.barh(names, [float(row["ratio"]) for row in own])
        panel.bar_label(bars, [row["ratio"] for row in own], label_type="center", color="white")
        goals = [float(row["goal"]) for row in own]
        panel.scatter(goals, names, marker="|", s=200, color="black", label="goal")
        panel.axvline(1, color="darkorange", linewidth=1, label="fastest peer")
        panel.set(title=title, xlabel="Quern / fastest peer")
        panel.invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
