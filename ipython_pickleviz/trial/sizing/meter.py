"""Pickle parts of a dump again, from what the hooks returned the first time, to count their bytes."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from ipython_pickleviz.trial.job import PLACEHOLDER, Visit, with_iterators
from ipython_pickleviz.trial.record import Sink

_ENVELOPE, _FRAME = 3, 9
"""The bytes that every dump adds for its protocol and its end, and that all but the shortest add for a frame."""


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
