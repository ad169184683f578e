"""Spare the pickler its memo over millions of records, where that table costs more than the pickling."""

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

_SLACK = 1.25
_BUDGET = 10_000
_MAX_STRETCHES = 8
"""The pickler's own count of nested containers drifts with each."""


class Shortcut:
    """Switches the C pickler to its ``fast`` mode, in which it remembers no new object.

    What it has met before is still shared, and an object with hooks ends the stretch. So only plain data can be written
    twice, and a dump or load that then fails is repeated without the shortcut. So is one that meets a cycle, or
    that outgrows the size which sampling predicts, as it does if something large is written again and again.
    """

    def __init__(self, visit: Visit, plain: Sequence[set[type]]) -> None:
        """``plain`` are the classes that the observer has found to have no hooks."""
        self._visit, self._plain = visit, plain
        self._hooks = self._stretches = self._until = 0
        self._next_estimate = EXACT_BYTES // 256  # early, since a large memo slows the look-ups that remain

    def written(self) -> None:
        """The pickler has written a frame."""
        visit, pickler, size = self._visit, self._visit.pickler, self._visit.sink.size
        quiet, self._hooks = self._hooks == visit.hooks, visit.hooks
        if pickler.fast:
            if size >= self._until and size >= self._plan():
                raise InexactError
        elif quiet and self._stretches < _MAX_STRETCHES and size < (self._until or self._plan_if_due()):
            self._stretches += 1
            pickler.fast = visit.estimated = True

    def meet(self, obj: object) -> None:
        """The pickler is about to call an object's hooks."""
        self._visit.pickler.fast = False
        if id(obj) in self._visit.parts:  # it was finished during a stretch, and they must not run twice
            raise InexactError

    def _plan_if_due(self) -> int:
        if self._visit.sink.size < self._next_estimate:
            return 0
        self._next_estimate = 8 * self._visit.sink.size
        return self._plan()

    def _plan(self) -> int:
        """The size up to which the shortcut may be taken."""
        predicted, long = self._predict()
        worthwhile = predicted > EXACT_BYTES and unshared(long, {id(cls) for each in self._plain for cls in each})
        self._until = round(_SLACK * predicted) if worthwhile else 0
        return self._until

    def _predict(self) -> tuple[float, list[Any]]:
        """The bytes known to be behind and ahead, if they are of millions of objects, and their long containers."""
        known = copy.copy(self._visit)  # weighing fills in the parts of objects that the pickler may never reach
        known.parts = cast("dict[int, Any]", ChainMap({}, known.parts))
        scales = Scales(known, _BUDGET)
        try:
            size, objects = scales.weigh(known.payload)
        except RecursionError:
            return 0, []
        return size - sum(known.bulk.values()) if objects >= MANY_OBJECTS else 0, scales.long
