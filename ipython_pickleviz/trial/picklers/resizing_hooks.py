"""A dict or set changed size while it was being pickled. Find the hook that did it."""

from __future__ import annotations

from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.lengths import Lengths
from ipython_pickleviz.objects.resizing import BY_A_THREAD_OR_HOOK
from ipython_pickleviz.objects.walk import nearby
from ipython_pickleviz.trial.job import Reducer, Visit


class Changes:
    """Watches the containers near the top during the next dump."""

    def __init__(self, visit: Visit, error: BaseException) -> None:
        self._visit, self._error, self._blamed = visit, reflect.error_text(error), False
        near = nearby(visit.payload, budget=2000, ends=50)
        self._watched = [obj for obj in near if type(obj) is dict or type(obj) is set]
        self._lengths = Lengths(visit.payload)

    def around(self, reduce: Reducer, obj: object) -> Any:
        before = list(map(len, self._watched))
        value = reduce(obj)
        if self._visit.isolated and before != list(map(len, self._watched)):
            self._visit.fatal_hooks["dump", self._visit.hooks] = "raised", self._error
            self._blamed = True
        return value

    def name_changed(self) -> None:
        """In process, list as unchecked what has been resized since the first dump failed."""
        for obj in self._lengths.changed() or [self._visit.payload]:
            self._visit.skip(obj, BY_A_THREAD_OR_HOOK, limit=True)

    def conclude(self) -> None:
        """A later dump got through, but the real one is the first."""
        visit = self._visit
        if not visit.isolated:
            self.name_changed()
        elif not self._blamed:  # a forked child has no other thread
            visit.fail(visit.payload[0], "raised", self._error)
