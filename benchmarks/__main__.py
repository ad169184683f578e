"""Run the named groups, or all, each in a new process, and print a table. The status is 1 on a regression."""

from __future__ import annotations

import argparse
import compileall
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ipython_pickleviz
from benchmarks import table
from benchmarks.goals import has_regressed
from benchmarks.groups import GROUPS, ON_THE_PAGE, rows_for_the_page, run_group


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--page", action="store_true", help="measure only the rows of docs/speed.md, and renew it")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    if options.page and options.groups:
        parser.error("--page takes no group")
    names = list(ON_THE_PAGE) if options.page else options.groups or list(GROUPS)
    measure = rows_for_the_page if options.page else run_group

    compileall.compile_dir(Path(ipython_pickleviz.__file__).parent, quiet=2)  # as an install does
    print(table.heading(), flush=True)
    rows = []
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for row in pool.submit(measure, name).result():
                print(table.line(row), flush=True)
                rows.append(row)
    if options.page:
        table.renew_page(rows)
    return 1 if any(map(has_regressed, rows)) else 0


if __name__ == "__main__":
    raise SystemExit(main())
