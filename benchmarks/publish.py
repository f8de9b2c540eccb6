"""Puts the table that `./run bench` printed into docs/performance.md, and draws its ratios as docs/performance.png."""

import argparse
import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
START = "<!-- `./run bench-docs` writes this part. -->"
END = "<!-- End of the part. -->"


def rows_of(table: str) -> list[dict[str, str]]:
    lines = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def draw(rows: list[dict[str, str]], title: str, path: Path) -> None:
    rows = sorted(rows, key=lambda row: float(row["Ratio"]))
    ratios = [float(row["Ratio"]) for row in rows]
    lows, highs = zip(*(map(float, row["Spread"].split(" to ")) for row in rows), strict=True)
    places = range(len(rows))
    figure = Figure(figsize=(7.5, 1.2 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(places, lows, highs, color="#e0a48c", linewidth=3, label="range of the pairs")
    axes.plot(ratios, places, "o", color="#a8401a", label="median")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(places, [row["Workload"] for row in rows])
    axes.set_xscale("log")
    ticks = [tick for tick in (0.5, 1, 1.5, 2, 3, 5, 10, 20) if 0.9 * min(1, *lows) <= tick <= 1.1 * max(highs)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("PyTorch's time for a step over Kiln's (log scale)")
    axes.set_title(title, fontsize=9)
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench-docs", description=__doc__)
    parser.add_argument("file", type=Path, help="the output of ./run bench")
    table = parser.parse_args().file.read_text().strip()
    rows = rows_of(table)
    if not rows:
        parser.error("the file holds no table")
    page = DOCS / "performance.md"
    part = re.compile(f"{re.escape(START)}.*{re.escape(END)}", re.DOTALL)
    text, count = part.subn(lambda _: f"{START}\n\n{table}\n\n{END}", page.read_text())
    if count != 1:
        parser.error(f"{page} has lost the comments around its table")
    draw(rows, table.splitlines()[0], DOCS / "performance.png")
    page.write_text(text)


if __name__ == "__main__":
    main()
