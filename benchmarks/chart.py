"""Draws the README's chart from the LangGraph table in docs/benchmarks.md.

uv run --with matplotlib python -m benchmarks.chart
"""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"SqliteSaver": "#9aa3ad", "TurnkeepSaver": "#1f6feb"}
ROW = r"^\| ([\d,]+) \| `{}` \| ([\d.]+) \|.* ([\d.,]+) MB \|"


def main() -> None:
    text = (DOCS / "benchmarks.md").read_text(encoding="utf-8").partition("### PostgreSQL")[0]
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for offset, (saver, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        lengths, *measures = zip(*re.findall(ROW.format(saver), text, re.MULTILINE), strict=True)
        for panel, labels in zip(panels, measures, strict=True):
            heights = [float(label.replace(",", "")) for label in labels]
            places = [i + offset for i in range(len(lengths))]
            panel.bar_label(panel.bar(places, heights, 0.4, color=colour, label=saver), labels)
            panel.set_xticks(range(len(lengths)), lengths)
    for panel, title in zip(panels, ("Median exchange (ms)", "Disk (MB)"), strict=True):
        panel.set(title=title, xlabel="Messages in the thread", yticks=[])
        panel.spines[["top", "left", "right"]].set_visible(False)
        panel.margins(y=0.12)
    panels[0].legend(frameon=False)
    figure.savefig(DOCS / "images" / "langgraph.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
