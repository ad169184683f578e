"""Pickle parts of a dump again, from what the hooks returned the first time, to count their bytes."""

from __future__ import annotations

import pickle
import pickletools
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from ipython_pickleviz.trial.job import PLACEHOLDER, Visit, with_iterators
from ipython_pickleviz.trial.record import Sink

_HEAD = 1 << 14
_ENVELOPE, _FRAME = 3, 9
"""The bytes that every dump adds for its protocol and its end, and that all but the shortest add for a frame."""


class References(NamedTuple):
    """A reference to one of the first 256 objects of a dump takes two bytes, and any other takes five."""

    short: float = 0
    long: float = 0


class Meter(pickle.Pickler):
    """Counts an object's bytes the first time, and a memo reference after that. The ``paid`` objects count as seen."""

    def __init__(self, visit: Visit, names: dict[int, tuple[str, str]], paid: Iterable[object], limit: int) -> None:
        self.sink = Sink(keep=False, limit=limit)
        super().__init__(self.sink, getattr(visit.job.engine, "protocol", pickle.DEFAULT_PROTOCOL))
        self.memo = {id(obj): (number, obj) for number, obj in enumerate(paid)}
        self._visit, self._names, self._bulk = visit, names, 0
        self._reduces = isinstance(visit.pickler, pickle.Pickler)

    def measure(self, obj: object) -> int:
        """Its pickled bytes, and those of the arrays in it."""
        written, bulk = self.sink.size, self._bulk
        self.dump(obj)
        size = self.sink.size - written - _ENVELOPE
        if size > _FRAME:
            size -= _FRAME
        return size + self._bulk - bulk

    def measure_with_references(self, obj: object) -> tuple[int, References]:
        """The same, and about how many memo references that took, to judge by the first of the bytes."""
        written = self.sink.size
        chunks = self.sink.chunks = []
        try:
            size = self.measure(obj)
        finally:
            self.sink.chunks = None
        head, opcodes = b"".join(chunk[:_HEAD] for chunk in chunks[:2])[:_HEAD], Counter[str]()
        with suppress(ValueError):  # The head may end in the middle of an opcode.
            opcodes.update(opcode.name for opcode, _, _ in pickletools.genops(head))
        scale = (self.sink.size - written) / len(head)
        return size, References(opcodes["BINGET"] * scale, opcodes["LONG_BINGET"] * scale)

    def reducer_override(self, obj: Any) -> Any:
        visit, key = self._visit, id(obj)
        if id(type(obj)) in visit.plain_classes or obj is tuple:
            return NotImplemented
        self._bulk += visit.bulk.get(key, 0)
        if not (value := visit.parts.get(key)):
            return (tuple, self._names[key]) if key in self._names else PLACEHOLDER
        if not self._reduces:  # A pickler written in Python recorded a list of parts, not a reduce value.
            return tuple, (), value
        return value if type(value) is tuple else with_iterators(value)
