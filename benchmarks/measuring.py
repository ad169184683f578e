"""Clocks and scales. Every figure is a median, and the sides of a ratio take turns."""

from __future__ import annotations

import gc
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

Work = Callable[[], object]


@dataclass(frozen=True)
class Row:
    """One line of the table. ``goal`` is the most that ``ours / other`` should be."""

    work: str
    ours: float
    against: str
    other: float
    goal: float | None = None
    unit: str = "s"
    remark: str = ""
    either_way: bool = False
    """True for a prediction, which may not be too low by that factor either."""


def seconds(work: Work) -> float:
    gc.collect()
    start = time.perf_counter()
    _result = work()  # freed after the clock has stopped
    return time.perf_counter() - start


def medians(*works: Work, rounds: int = 5) -> list[float]:
    """After one round of warming up."""
    times = [[seconds(work) for work in works] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def expect(condition: object, what: object) -> None:
    """A fast wrong answer is no result."""
    if not condition:
        raise AssertionError(f"wrong answer: {what}")


def extra_megabytes(work: Work, rounds: int = 1) -> float:
    """The peak of what this process grows by, plus the pages that its children do not share with it."""
    context = multiprocessing.get_context("spawn")
    peak = context.Value("q", -1)
    sampler = context.Process(target=_sample, args=(os.getpid(), peak))
    gc.collect()
    sampler.start()
    while peak.value < 0:
        time.sleep(0.01)
    for _ in range(rounds):
        work()
    sampler.kill()
    sampler.join()
    return float(peak.get_obj().value / 1000)


def _sample(pid: int, peak: Synchronized[int]) -> None:
    def children() -> set[str]:
        return set(Path(f"/proc/{pid}/task/{pid}/children").read_text().split())

    before, others = kilobytes(pid, "status", "VmRSS:"), children()
    peak.value = 0
    while True:
        with suppress(OSError, IndexError):  # a child has ended meanwhile
            private = sum(kilobytes(child, "smaps_rollup", "Private_Dirty:") for child in children() - others)
            peak.value = max(peak.value, kilobytes(pid, "status", "VmRSS:") - before + private)
        time.sleep(0.002)


def kilobytes(pid: int | str, file: str, label: str) -> int:
    return int(Path(f"/proc/{pid}/{file}").read_text().partition(label)[2].split()[0])
