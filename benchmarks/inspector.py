"""The inspector's speed, and its figures against real workers."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial

from benchmarks.cells import new_kernel
from benchmarks.measuring import Row, expect, medians

_SETUP = """
%load_ext ipython_pickleviz
import pickle
from benchmarks.workers import real_cost
from benchmarks.workloads import *
from ipython_pickleviz.session.exploring import Explorer
"""
_NOTICEABLE = {"MB": 20, "s": 0.1}
"""Below these, both figures say "next to nothing", and their ratio is noise."""


def inspecting() -> Iterator[Row]:
    with new_kernel(_SETUP, "corpus = Corpus(uneven(1_000_000))") as kernel:
        inspect, dump = partial(kernel.ok, "%picklecheck corpus"), partial(kernel.ok, "_ = pickle.dumps(corpus)")
        ours, theirs = medians(inspect, dump, rounds=3)
        yield Row("`%picklecheck corpus`, 1M uneven rows", ours, "`dumps`", theirs, 3)
        ask = partial(kernel.ask, "explore", token=kernel.value("list(Explorer._open)[-1]"))

        def page() -> None:
            found = ask(route=[0, 0, 0], positions=list(range(900_000, 900_010)))["result"]["found"]
            expect(found[0]["node"]["path"] == "corpus.data[900000]", found)

        yield Row("A page at its row 900,000", medians(page)[0], "the limit", 0.5, 1)


def costs() -> Iterator[Row]:
    for kind in ("list of dicts", "NumPy array", "shared tensor", "Arrow table"):
        with new_kernel(_SETUP, f"data = bulk({kind!r})") as kernel:
            reports = [kernel.ok("%picklecheck data").report for _ in range(3)]
            for method in ("spawn", "fork"):
                said = [cost for report in reports for cost in report["costs"] if cost["method"] == method]
                real = [kernel.value(f"real_cost(data, {method!r})") for _ in range(3)]
                for at, (key, unit, scale) in enumerate([("memory", "MB", 1e-6), ("seconds", "s", 1)]):
                    ours = statistics.median(cost[key] for cost in said) * scale
                    theirs = statistics.median(figures[at] for figures in real) * scale
                    goal = 1.25 if max(ours, theirs) >= _NOTICEABLE[unit] else None
                    work = f"{'Memory' if at == 0 else 'Start-up'}, {kind}, {method}"
                    yield Row(work, ours, "a real worker", theirs, goal, unit, either_way=True)
