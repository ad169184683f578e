"""Spare the pickler its memo in a long stretch of builtin data, where that table costs more than the pickling."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Sequence
from typing import Any, cast

from ipython_pickleviz.trial.costs import MANY_OBJECTS
from ipython_pickleviz.trial.limits import EXACT_BYTES, InexactError
from ipython_pickleviz.trial.sampling import unshared
from ipython_pickleviz.trial.sizes import Scales
from ipython_pickleviz.trial.visit import Visit

_SLACK = 1.1
_BUDGET = 10_000
_MAX_STRETCHES = 8
"""The pickler's own count of nested containers drifts with each."""


class Shortcut:
    """Switches the C pickler to its ``fast`` mode, in which it remembers no new object.

    What it has met before is still shared, and any other object that is no builtin ends the stretch. So only builtin
    data can be written twice, and a dump or load that then fails is repeated without the shortcut. A cycle raises an
    error, and the stretch ends at the size that sampling predicts, which bounds the repeats.
    """

    def __init__(self, visit: Visit, unwatched: Sequence[set[type]]) -> None:
        """``unwatched`` are the classes whose instances the observer does not bring to ``meet``."""
        self._visit, self._unwatched = visit, unwatched
        self._set_aside: list[set[type]] = []
        self._objects = self._stretches = self._until = 0
        self._next_estimate = EXACT_BYTES // 256  # early, since a large memo slows the look-ups that remain

    def written(self) -> None:
        """The pickler has written a frame."""
        visit = self._visit
        quiet, self._objects = self._objects == len(visit.objects), len(visit.objects)
        if visit.pickler.fast and visit.sink.size >= self._until:
            self._end()
        if not quiet or visit.pickler.fast or self._stretches == _MAX_STRETCHES:
            return
        if visit.sink.size >= max(self._next_estimate, self._until):
            self._next_estimate, self._until = 8 * visit.sink.size, self._predicted()
        if visit.sink.size < self._until:
            self._begin()

    def meet(self, obj: object) -> None:
        """The pickler is about to reduce an object."""
        if self._visit.pickler.fast:
            self._end()
        if id(obj) in self._visit.parts:  # it was finished during a stretch, and its hook must not run twice
            raise InexactError

    def _predicted(self) -> int:
        """The bytes of all that is known to be ahead and behind, or 0 where the shortcut is not to be taken."""
        known = copy.copy(self._visit)  # weighing fills in the parts of objects that the pickler may never reach
        known.parts = cast("dict[int, Any]", ChainMap({}, known.parts))
        scales = Scales(known, _BUDGET)
        try:
            size, objects = scales.weigh(known.payload)
        except RecursionError:
            return 0
        size -= sum(known.bulk.values())
        return round(_SLACK * size) if size > EXACT_BYTES and objects >= MANY_OBJECTS and unshared(scales.long) else 0

    def _begin(self) -> None:
        self._stretches += 1
        self._set_aside = [classes.copy() for classes in self._unwatched]
        for classes in self._unwatched:
            classes.clear()
        self._visit.pickler.fast = self._visit.estimated = True

    def _end(self) -> None:
        self._visit.pickler.fast = False
        for classes, kept in zip(self._unwatched, self._set_aside, strict=True):
            classes |= kept
