"""What a dump leaves behind: its failures, its gaps and its bytes."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from ipython_pickleviz.objects.links import Link
from ipython_pickleviz.report.facts import Cause, Details
from ipython_pickleviz.report.model import Stage


@dataclass
class Failure:
    """A live object that fails."""

    obj: object
    stage: Stage
    cause: Cause
    error: str = ""
    certain: bool = True
    details: Details = field(default_factory=Details)
    beyond: tuple[object, ...] = ()
    """Objects that the pickler did not visit, which lead on from ``obj`` to the culprit."""
    onward: tuple[Link, ...] = ()
    """Like ``beyond``, but as links, for a culprit that cannot be found by identity, such as a small number."""
    offset: int | None = None
    """Roughly at which byte of the dump it was met."""

    @property
    def target(self) -> object:
        """The culprit itself."""
        return (self.obj, *self.beyond, *(link.target for link in self.onward))[-1]

    @property
    def is_direct(self) -> bool:
        return not self.beyond and not self.onward


@dataclass
class Gap:
    """Something left unchecked."""

    obj: object
    reason: str
    limit: bool = False


class OverrunError(Exception):
    """More bytes have been written than the limit allows."""


class Sink:
    """Counts what a pickler writes, and keeps it if it is to be loaded."""

    def __init__(self, *, keep: bool, limit: int = sys.maxsize) -> None:
        self.size, self._limit = 0, limit
        self.chunks: list[Any] | None = [] if keep else None

    def write(self, data: Any) -> int:
        length = len(data) if type(data) is bytes else memoryview(data).nbytes
        self.size += length
        if self.size > self._limit:
            raise OverrunError
        if self.chunks is not None:
            self.chunks.append(data)
        return length
