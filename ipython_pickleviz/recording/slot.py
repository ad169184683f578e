"""A little shared memory in which a worker keeps what it is doing. It is a file, so it outlives a killed worker."""

from __future__ import annotations

import marshal
import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipython_pickleviz.objects import reflect

POSITION, EPOCH, BATCHES, MEMORY, BATCH_BYTES, _KEYS_LENGTH = range(6)
"""The places of the numbers in a slot."""
STARTING, IDLE, WHOLE_BATCH = -1, -2, -3
"""Positions other than that of an item in its batch. A position after the last item means collating."""
_HEADER, _SIZE = 64, 1 << 16
_MAX_KEY_LENGTH = 40
Key = int | str | None
"""An index of a dataset. ``None`` stands for one that is neither a number nor a short string."""


class Slot:
    """The worker's side. Writing a number costs no system call."""

    def __init__(self, path: Path) -> None:
        with open(path, "w+b") as file:
            file.write(bytes(_SIZE))  # On a full disk this raises, where a sparse file would crash the worker later.
            file.flush()
            self._memory = mmap.mmap(file.fileno(), _SIZE)
        self.numbers = memoryview(self._memory)[:_HEADER].cast("q")
        self.numbers[POSITION] = STARTING

    def write_keys(self, keys: list[Key]) -> None:
        """Keep the indices of the batch that is about to be fetched, or as many as fit."""
        count = len(keys)
        while len(data := marshal.dumps((count, keys))) > _SIZE - _HEADER:
            keys = keys[: len(keys) // 2]
        self._memory[_HEADER : _HEADER + len(data)] = data
        self.numbers[_KEYS_LENGTH] = len(data)

    def write_memory(self) -> None:
        self.numbers[MEMORY] = _memory_in_use() or self.numbers[MEMORY]


@dataclass(frozen=True)
class SlotReading:
    """What the main process finds in a slot."""

    position: int
    epoch: int
    batches: int
    """How many the worker has finished in this epoch."""
    memory: int | None
    batch_bytes: int | None
    batch_size: int
    keys: Sequence[Key]


def read_slot(path: Path) -> SlotReading | None:
    """``None`` if the worker has not got as far as to make it."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    if len(data) < _SIZE:
        return None
    numbers = memoryview(data)[:_HEADER].cast("q")
    count, keys = 0, []
    with suppress(EOFError, ValueError, TypeError):  # There are none yet, or the worker is just writing them.
        count, keys = marshal.loads(data[_HEADER : _HEADER + numbers[_KEYS_LENGTH]])
    memory, batch_bytes = numbers[MEMORY] or None, numbers[BATCH_BYTES] or None
    return SlotReading(numbers[POSITION], numbers[EPOCH], numbers[BATCHES], memory, batch_bytes, count, keys)


def key_of(index: Any) -> Key:
    if type(index) is int or (type(index) is str and len(index) <= _MAX_KEY_LENGTH):
        return index
    kind = reflect.qualified(type(index))
    if kind.startswith(("numpy.int", "numpy.uint")):
        return int(index)
    if kind == "torch.Tensor" and not index.dim() and index.is_cpu and not index.is_floating_point():
        return int(index)
    return None


def _memory_in_use() -> int | None:
    if sys.platform == "darwin":  # It tells only the peak.
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "linux":
        with suppress(OSError):
            return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return None
