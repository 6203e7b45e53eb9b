"""The results of compare.py, as a Markdown table, JSON and an SVG chart."""

import json
import os
import platform
import re
import statistics
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path


@dataclass
class Result:
    """The first contender is the subject, and the second is what its ratio is against."""

    name: str
    work: str
    is_latency: bool
    target: float | None
    samples: dict[str, list[float]]

    @property
    def medians(self) -> dict[str, float]:
        return {label: statistics.median(values) for label, values in self.samples.items()}

    @property
    def ratio(self) -> float:
        subject, reference, *_ = self.medians.values()
        return subject / reference

    @property
    def goal(self) -> str:
        if self.target is None:
            return ""
        met = self.ratio <= self.target if self.is_latency else self.ratio >= self.target
        bound = "at most" if self.is_latency else "at least"
        return f"{bound} {self.target:g}: {'met' if met else 'missed'}"

    def figure(self, label: str) -> str:
        value = self.medians[label]
        if self.is_latency:
            return f"{value:.1f} µs"
        return f"{value / 1e6:.2f} M/s" if value >= 1e6 else f"{float(f'{value:.3g}'):,.0f}/s"

    def cell(self, label: str) -> str:
        values = self.samples[label]
        return f"{label} {self.figure(label)} ({1 - min(values) / max(values):.0%})"

    def markdown(self) -> str:
        subject, reference, *others = map(self.cell, self.samples)
        cells = (self.work, subject, reference, f"{self.ratio:.2f}", self.goal, "; ".join(others))
        return f"| {' | '.join(cells)} |"


HEADINGS = "| Work | Measured | Against | Ratio | Target | Also |\n|---|---|---|---|---|---|"

CHART_STYLE = """<style>
text { font: 13px system-ui, sans-serif; fill: #1c2630 }
.work { font-weight: 600 } .label { text-anchor: end }
.ours { fill: #2f7fbf } .theirs { fill: #a9b4bf } line { stroke: #1c2630; stroke-width: 1.5 }
</style><rect width="100%" height="100%" fill="#fff"/>"""
COLUMN, LINE, LABEL, BAR = 490, 19, 150, 235  # pixels


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} x {processor}, {memory:.0f} GiB, Linux {platform.release()}"


def panel(result: Result, x: int, y: int) -> str:
    """One row's bars, on a scale of their own."""
    note = " (shorter is better)" if result.is_latency else ""
    parts = [f'<text class="work" x="{x}" y="{y}">{escape(result.work)}{note}</text>']
    scale, left = BAR / max(max(values) for values in result.samples.values()), x + LABEL
    for index, (label, values) in enumerate(result.samples.items()):
        top = y + 8 + index * LINE
        least, most = left + scale * min(values), left + scale * max(values)
        parts += [
            f'<text class="label" x="{left - 8}" y="{top + 12}">{escape(label)}</text>',
            f'<rect class="{"theirs" if index else "ours"}" x="{left}" y="{top}" height="15" '
            f'width="{scale * result.medians[label]:.1f}"/>',
            f'<line x1="{least:.1f}" x2="{most:.1f}" y1="{top + 7.5}" y2="{top + 7.5}"/>',
            f'<text x="{most + 6:.1f}" y="{top + 12}">{result.figure(label)}</text>',
        ]
    return "\n".join(parts)


def chart(results: list[Result]) -> str:
    panels, y = [], 26
    for first in range(0, len(results), 2):
        pair = results[first : first + 2]
        panels += [panel(result, 16 + COLUMN * side, y) for side, result in enumerate(pair)]
        y += 38 + LINE * max(len(result.samples) for result in pair)
    size = f'viewBox="0 0 {2 * COLUMN} {y - 14}" width="{2 * COLUMN}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return "\n".join([opening, CHART_STYLE, *panels, "</svg>\n"])


def save(results: list[Result], folder: Path, order: list[str]) -> None:
    """Rows of an earlier run on this hardware stay, so that one row can be measured again."""
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "performance.json"
    by_name = {}
    if record.exists() and (earlier := json.loads(record.read_text()))["hardware"] == hardware():
        by_name = {row["name"]: Result(**row) for row in earlier["rows"]}
    by_name |= {result.name: result for result in results}
    rows = [by_name[name] for name in order if name in by_name]

    content = {"hardware": hardware(), "rows": [asdict(row) for row in rows]}
    record.write_text(json.dumps(content, indent=2) + "\n")
    table = [HEADINGS, *(row.markdown() for row in rows), "", f"Hardware: {hardware()}.\n"]
    (folder / "table.md").write_text("\n".join(table))
    (folder / "performance.svg").write_text(chart(rows))
