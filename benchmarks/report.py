"""usage: report.py table|chart FILE...

Turns the benchmarks' JSON lines into a Markdown table, or into an SVG chart of the rows that have a peer and a target.
"""

import json
import math
import sys
from html import escape
from pathlib import Path


def ratio(row):
    """How many times better than the peer."""
    return row["ours"] / row["peer"] if row["unit"].endswith("/s") else row["peer"] / row["ours"]


def met(row):
    return ratio(row) >= row["target"] if row["peer"] else row["ours"] <= row["target"]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows):
    yield "| row | ours | peer | ratio | target | |\n|---|--:|--:|--:|--:|---|"
    for row in rows:
        unit, peer, target = row["unit"], row["peer"], row["target"]
        cells = [
            f"`{row['row']}`",
            f"{figure(row['ours'])} {unit}",
            f"{row['peer_name']} {figure(peer)}" if peer else "",
            f"{figure(ratio(row))}×" if peer else "",  # noqa: RUF001
            "" if not target else f"{target:g}×" if peer else f"{figure(target)} {unit}",  # noqa: RUF001
            "" if not target else "met" if met(row) else "**missed**",
        ]
        yield f"| {' | '.join(cells)} |"
    yield ""


def chart(rows):
    rows = [row for row in rows if row["peer"] and row["target"]]
    height = 22 * len(rows) + 70

    def x(times):
        return round(190 + 180 * math.log10(times / 0.1))

    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" font-family="sans-serif" font-size="12">'
    yield f'<rect width="760" height="{height}" fill="#fff"/>'
    yield '<text x="190" y="18">Times better than the peer, on a log scale. A black tick is the target.</text>'
    for times in (0.1, 1, 10, 100):
        yield f'<path d="M{x(times)} 30V{height - 28}" stroke="#ccc"/>'
        yield f'<text x="{x(times)}" y="{height - 12}" text-anchor="middle">{times:g}</text>'
    for number, row in enumerate(rows):
        y, end, goal = 48 + 22 * number, x(ratio(row)), x(row["target"])
        yield f'<text x="180" y="{y + 4}" text-anchor="end">{escape(row["row"])}</text>'
        yield f'<path d="M{x(1)} {y}H{end}" stroke="{"#3b6fd4" if met(row) else "#e08a1e"}" stroke-width="13"/>'
        yield f'<path d="M{goal} {y - 9}v18" stroke="#000" stroke-width="2"/>'
        label = figure(ratio(row)) + ("" if met(row) else ", missed")
        yield f'<text x="{max(end, goal, x(1)) + 6}" y="{y + 4}">{label}</text>'
    yield "</svg>"


if __name__ == "__main__":
    lines = [line for name in sys.argv[2:] for line in Path(name).read_text().splitlines()]
    print(*{"table": table, "chart": chart}[sys.argv[1]](list(map(json.loads, lines))), sep="\n")
