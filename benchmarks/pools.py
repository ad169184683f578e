"""What watching adds to small pool calls, once the first call has been checked."""

from __future__ import annotations

import multiprocessing
import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from benchmarks.measuring import Row, expect

_FORK = multiprocessing.get_context("fork")
_VALUES = (None, 1, 2.5, "a", [1], {"a": 1}, True)
_DRAW = random.Random(0).choice
_RECORDS = [{key: _DRAW(_VALUES) for key in "abcdef"} for _ in range(400)]


def _maps(pool: Any, count: int = 300) -> bool:
    return all(pool.map(abs, [1, 2, 3, -number]) == [1, 2, 3, number] for number in range(count))


def _submits(executor: Any, count: int = 400) -> bool:
    futures = [executor.submit(len, record) for record in _RECORDS[:count]]
    return all(future.result() == 6 for future in futures)


def _processor_seconds() -> float:
    """Of this process and its workers."""
    statistics_files = (Path(f"/proc/{worker.pid}/schedstat") for worker in multiprocessing.active_children())
    return time.process_time() + sum(int(file.read_text().split()[0]) for file in statistics_files) / 1e9


def _after_the_first(make_pool: Callable[[], Any], calls: Callable[..., bool], *, watched: bool) -> float:
    from ipython_pickleviz import watch

    with watch() if watched else nullcontext() as watching, make_pool() as pool:
        calls(pool, 1)
        before = _processor_seconds()
        expect(calls(pool), calls)
        seconds = _processor_seconds() - before
    if watching is not None:
        expect(watching.ok and watching.report.crossings, watching.report)
    return seconds


def pools() -> Iterator[Row]:
    programs: dict[str, tuple[Callable[[], Any], Callable[..., bool]]] = {
        "300 small calls of `Pool.map`": (lambda: _FORK.Pool(2), _maps),
        "400 submits of varied records": (lambda: ProcessPoolExecutor(2, _FORK), _submits),
    }
    for name, program in programs.items():
        times = [[_after_the_first(*program, watched=watched) for watched in (True, False)] for _ in range(15)]
        ours, plain = map(statistics.median, zip(*times, strict=True))
        yield Row(f"{name}, after the first check", ours, "the plain calls", plain, 1.25, remark="CPU time")
