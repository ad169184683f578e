"""Measure the time and the memory that a dump or a load takes."""

from __future__ import annotations

import ctypes
import os
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_PAGES = Path("/proc/self/smaps_rollup")


class Usage(NamedTuple):
    seconds: float
    grown: int | None = None
    """Bytes that this process alone has, and did not have before."""
    copied: int | None = None
    """Bytes that it shared with its parent, and has written to."""


def gauged(work: Callable[[], T], *, forked: bool) -> tuple[T, Usage]:
    """Pages tell something only in a forked child, which has no other thread."""
    if forked:
        _release()
    before = _pages() if forked else None
    start, system = time.perf_counter(), os.times().system
    result = work()
    seconds = time.perf_counter() - start
    if before is None or (after := _pages()) is None:
        return result, Usage(seconds)
    grown, copied = after["Private_Dirty"] - before["Private_Dirty"], before["Shared_Dirty"] - after["Shared_Dirty"]
    # Copying the parent's pages is a cost of the check, which the real call does not have.
    faults = (os.times().system - system) * max(copied, 0) / max(grown, copied, 1)
    return result, Usage(max(seconds - faults, 0), max(grown, 0), max(copied, 0))


def traced(work: Callable[[], T]) -> tuple[T, int]:
    """What it leaves allocated. This is slow, and works anywhere."""
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start()
    try:
        before = tracemalloc.get_traced_memory()[0]
        return work(), max(tracemalloc.get_traced_memory()[0] - before, 0)
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _release() -> None:
    """glibc and Arrow keep freed memory, whose next use would not show, or would pass for a copied page."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(AttributeError, KeyError):
        sys.modules["pyarrow"].default_memory_pool().release_unused()


def _pages() -> dict[str, int] | None:
    try:
        lines = _PAGES.read_text(encoding="ascii").splitlines()[1:]
    except OSError:  # a sandbox such as gVisor
        return None
    return {name.rstrip(":"): int(kilobytes) * 1024 for name, kilobytes, _ in map(str.split, lines)}
