"""`check()` against pickling."""

from __future__ import annotations

import multiprocessing
import pickle
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import ipython_pickleviz
from benchmarks import workloads
from benchmarks.measuring import Row, expect, extra_megabytes, medians, seconds

_ROOT = Path(__file__).parents[1]
RECORDS = {"1M dicts": partial(workloads.dicts, 1_000_000), "500k instances": partial(workloads.instances, 500_000)}


def find_lock(data: object, count: int = 1) -> None:
    report = ipython_pickleviz.check(data, timeout=300)
    errors = [(finding.type, finding.count) for finding in report.findings if finding.severity == "error"]
    expect(errors == [("_thread.lock", count)], report)


def find_load_error(data: object) -> None:
    report = ipython_pickleviz.check(data, timeout=300)
    expect([finding.stage for finding in report.findings if finding.severity == "error"] == ["load"], report)


def pass_healthy(data: object) -> None:
    report = ipython_pickleviz.check(data)
    expect(report.ok and not report.unchecked, report)


def failing() -> Iterator[Row]:
    for name, make in {**RECORDS, "500k `SimpleNamespace`": partial(workloads.namespaces, 500_000)}.items():
        records = make()
        ours, theirs = medians(partial(find_lock, workloads.with_lock(records)), partial(pickle.dumps, records))
        yield Row(f"`check()`, {name} and a lock", ours, "`dumps`", theirs, 2)
    records = workloads.dicts(500_000)
    unloadable = partial(find_load_error, [*records, workloads.UnloadableError(0, "")])
    ours, theirs = medians(unloadable, partial(_round_trip, records), rounds=3)
    yield Row("`check()`, 500k dicts and an object that fails to load", ours, "`dumps` + `loads`", theirs, 4)


def healthy() -> Iterator[Row]:
    for name, make in RECORDS.items():
        records = make()
        ours, theirs = medians(partial(pass_healthy, records), partial(_round_trip, records))
        yield Row(f"`check()`, {name}, healthy", ours, "`dumps` + `loads`", theirs, 2)
    records = [workloads.HookedRecord(index) for index in range(200_000)]
    ours, theirs = medians(partial(pass_healthy, records), partial(_round_trip, records))
    yield Row("`check()`, 200k instances with `__getstate__`, healthy", ours, "`dumps` + `loads`", theirs, 2)


def _round_trip(data: object) -> object:
    return pickle.loads(pickle.dumps(data))


def first_calls() -> Iterator[Row]:
    """What is paid once, and is left out of the other rows. Each is timed in a new process, with its imports."""
    calls = {"failing": "find_lock(workloads.Corpus([], locked=True))", "healthy": "pass_healthy(workloads.Record(0))"}
    for name, call in calls.items():
        code = f"from benchmarks.engine import *\nwork = lambda: {call}\nprint(seconds(work), *medians(work))"
        runs = [subprocess.check_output([sys.executable, "-c", code], cwd=_ROOT).split() for _ in range(5)]
        first, later = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
        yield Row(f"The first {name} check in a process", first, "a later one", later)


def buffers() -> Iterator[Row]:
    import numpy as np
    import torch

    makers: dict[str, Any] = {"array": partial(np.ones, dtype="float32"), "tensor": torch.ones}
    for name, make in makers.items():
        data = make(250_000_000)
        work = partial(find_lock, workloads.Corpus(data, locked=True))
        ours, theirs = medians(work, partial(pickle.dumps, data), rounds=3)
        yield Row(f"1 GB {name} beside a lock", ours, "`dumps`", theirs, 0.25)
        yield Row("The same, extra memory", extra_megabytes(work, rounds=20), "the limit", 50, 1, "MB")


def culprits() -> Iterator[Row]:
    def many(count: int) -> partial[None]:
        return partial(find_lock, [{"id": index, "lock": threading.Lock()} for index in range(count)], count)

    few, ours, more = medians(many(1_000), many(10_000), many(100_000), rounds=3)
    yield Row("10,000 locks, as one finding", ours, "1,000", few, 10)
    yield Row("100,000 locks, as one finding", more, "10,000", ours, 10)


def scaling() -> Iterator[Row]:
    yield from _scaling("dicts", rounds=3)
    yield from _scaling("instances", rounds=3)


def _scaling(kind: str, rounds: int) -> Iterator[Row]:
    """Each size has a process of its own, since a fork costs more in a larger one. They take turns."""
    sizes = 1_000_000, 10_000_000
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for _ in sizes]

        def in_turn(measure: Callable[[str, int], float]) -> list[float]:
            return [pool.submit(measure, kind, size).result() for pool, size in zip(pools, sizes, strict=True)]

        times = [in_turn(_check_seconds) + in_turn(_dump_seconds) for _ in range(rounds + 1)][1:]
        small_memory, large_memory = in_turn(_check_megabytes)
    small, large, small_dump, large_dump = map(statistics.median, zip(*times, strict=True))
    growth = large_dump / small_dump
    yield Row(f"10M {kind} and a lock", large, "1M", small, round(1.25 * growth, 1), remark=f"`dumps`: {growth:.1f}x")
    yield Row("The same, extra memory", large_memory, "1M", small_memory, None, "MB")


@cache
def _records(kind: str, count: int) -> list[Any]:
    return {"dicts": workloads.dicts, "instances": workloads.instances}[kind](count)


def _check_seconds(kind: str, count: int) -> float:
    return seconds(partial(find_lock, workloads.with_lock(_records(kind, count))))


def _dump_seconds(kind: str, count: int) -> float:
    return seconds(partial(pickle.dumps, _records(kind, count)))


def _check_megabytes(kind: str, count: int) -> float:
    return extra_megabytes(partial(find_lock, workloads.with_lock(_records(kind, count))))
