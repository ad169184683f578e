"""Run the named groups, or all, each in a new process, and print a table. The status is 1 if a goal is missed."""

from __future__ import annotations

import argparse
import compileall
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ipython_pickleviz
from benchmarks.groups import GROUPS, run_group
from benchmarks.measuring import Row


def _amount(value: float, unit: str) -> str:
    return f"{value * 1000:.3g} ms" if unit == "s" and value < 0.9995 else f"{value:.4g} {unit}"


def _line(row: Row) -> str:
    goal = "" if row.goal is None else f"{row.goal:g}x"
    if goal and row.missed:
        goal += ", **missed**"
    beside, ratio = f"{row.against}: {_amount(row.other, row.unit)}", f"{row.ours / row.other:.3g}x"
    return f"| {row.work} | {_amount(row.ours, row.unit)} | {beside} | {ratio} | {goal} | {row.remark} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    names = parser.parse_args().groups or list(GROUPS)
    if unknown := set(names) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    compileall.compile_dir(Path(ipython_pickleviz.__file__).parent, quiet=2)  # as an install does
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Work | Measured | Beside | Ratio | At most | Remark |\n| --- | --- | --- | --- | --- | --- |", flush=True)
    missed = False
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for row in pool.submit(run_group, name).result():
                print(_line(row), flush=True)
                missed |= row.missed
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
