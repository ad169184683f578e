"""Measure the time and the memory that a dump or a load takes."""

from __future__ import annotations

import ctypes
import os
import sys
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from ipython_pickleviz import real_time

T = TypeVar("T")
_COUNTERS = Path("/proc/self/smaps_rollup")


class Usage(NamedTuple):
    seconds: float
    grown: int | None = None
    """By how many bytes the private memory of this process grew, once the work's temporaries were freed."""
    copied: int | None = None
    """How many bytes were copied on write, out of those that it shared with its parent."""


def measure_usage(work: Callable[[], T], *, forked: bool) -> tuple[T, Usage]:
    """Call ``work`` and time it. Memory is measured only in a forked child, where no other thread can use any."""
    if forked:
        _release_freed_memory()
    before = _memory_counters() if forked else None
    start, system = real_time.perf_counter(), os.times().system
    result = work()
    seconds = real_time.perf_counter() - start
    system = os.times().system - system
    if forked:
        _release_freed_memory()
    if before is None or (after := _memory_counters()) is None:
        return result, Usage(seconds)
    grown, copied = after["Private_Dirty"] - before["Private_Dirty"], before["Shared_Dirty"] - after["Shared_Dirty"]
    # Copying the parent's pages is a cost of the check, which the real call does not have.
    faults = system * max(copied, 0) / max(grown, copied, 1)
    return result, Usage(max(seconds - faults, 0), max(grown, 0), max(copied, 0))


def measure_allocations(work: Callable[[], T]) -> tuple[T, int]:
    """Call ``work``, and count the bytes that it leaves allocated. This is slow, but works on every platform."""
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start()
    try:
        before = tracemalloc.get_traced_memory()[0]
        return work(), max(tracemalloc.get_traced_memory()[0] - before, 0)
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _release_freed_memory() -> None:
    """glibc and Arrow keep freed memory. Reusing it would not count as growth, or would count as copy-on-write."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(AttributeError, KeyError):
        sys.modules["pyarrow"].default_memory_pool().release_unused()


def _memory_counters() -> dict[str, int] | None:
    try:
        lines = _COUNTERS.read_text(encoding="ascii").splitlines()[1:]
    except OSError:  # Sandboxes such as gVisor lack the file.
        return None
    return {name.rstrip(":"): int(kilobytes) * 1024 for name, kilobytes, _ in map(str.split, lines)}
