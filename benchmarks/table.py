"""Rows as a Markdown table, and that table in docs/speed.md."""

from __future__ import annotations

import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks.goals import describe_goal
from benchmarks.measuring import Row

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
_START, _END = "<!-- Made by `python -m benchmarks --page`. -->\n", "<!-- End of the measured part. -->\n"


def heading() -> str:
    versions = f"Python {platform.python_version()}, torch {version('torch')} and datasets {version('datasets')}"
    return (
        f"{versions}, on Linux with {os.cpu_count()} cores ({_processor()}).\n\n"
        "| Work | Measured | Beside | Ratio | Goal |\n| --- | --- | --- | --- | --- |"
    )


def line(row: Row) -> str:
    work = f"{row.work} ({row.remark})" if row.remark else row.work
    beside, ratio = f"{row.against}: {_amount(row.other, row.unit)}", f"{row.ours / row.other:.3g}x"
    return f"| {work} | {_amount(row.ours, row.unit)} | {beside} | {ratio} | {describe_goal(row)} |"


def renew_page(rows: list[Row], page: Path = PAGE) -> None:
    before, rest = page.read_text(encoding="utf-8").split(_START)
    _, after = rest.split(_END)
    table = "\n".join([heading(), *map(line, rows)])
    page.write_text(f"{before}{_START}\n{table}\n\n{_END}{after}", encoding="utf-8")


def _amount(value: float, unit: str) -> str:
    return f"{value * 1000:.3g} ms" if unit == "s" and value < 0.9995 else f"{value:.4g} {unit}"


def _processor() -> str:
    description = Path("/proc/cpuinfo")
    for entry in description.read_text().splitlines() if description.exists() else []:
        if entry.startswith("model name"):
            return entry.partition(":")[2].strip()
    return platform.machine()
