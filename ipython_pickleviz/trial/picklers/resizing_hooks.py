"""A dict or set changed size while it was being pickled. Find the hook that did it."""

from __future__ import annotations

from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.lengths import Lengths
from ipython_pickleviz.objects.resizing import BY_A_THREAD_OR_HOOK
from ipython_pickleviz.objects.walk import nearby
from ipython_pickleviz.trial.job import Reducer, Visit


class ResizeWatcher:
    """Watches the containers near the top of the payload while the dump is tried again."""

    def __init__(self, visit: Visit, error: BaseException) -> None:
        self._visit, self._error, self._blamed = visit, reflect.error_text(error), False
        near = nearby(visit.payload, budget=2000, ends=50)
        self._watched = [obj for obj in near if type(obj) is dict or type(obj) is set]
        self._lengths = Lengths(visit.payload)

    def call_reducer(self, reduce: Reducer, obj: object) -> Any:
        before = list(map(len, self._watched))
        value = reduce(obj)
        if self._visit.isolated and before != list(map(len, self._watched)):
            self._visit.fatal_hooks["dump", self._visit.hook_count] = "raised", self._error
            self._blamed = True
        return value

    def report_resized(self) -> None:
        """Report the resized containers as unchecked. In process, a thread may be the cause as well as a hook."""
        for obj in self._lengths.changed() or [self._visit.payload]:
            self._visit.skip(obj, BY_A_THREAD_OR_HOOK, limit=True)

    def after_successful_dump(self) -> None:
        """Report the first attempt's error even though a retry worked, because the real call does not retry."""
        visit = self._visit
        if not visit.isolated:
            self.report_resized()
        elif not self._blamed:  # A forked child has no other thread, so some hook must have done it.
            visit.fail(visit.payload[0], "raised", self._error)
