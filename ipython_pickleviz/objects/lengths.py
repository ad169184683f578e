"""Notice that a container has changed its length, which breaks a dump that is under way."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterable
from functools import cache

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import length
from ipython_pickleviz.objects.walk import nearby


@cache
def _fragile() -> tuple[type, ...]:
    """The containers that must keep their length while they are pickled. Only newer Pythons ask that of a list."""

    class Appending:
        def __reduce__(self) -> tuple[type, tuple[()]]:
            probe.append(0)
            return int, ()

    probe: list[object] = [Appending(), 0]
    try:
        pickle.dumps(probe)
    except RuntimeError:
        return dict, set, deque, list
    return dict, set, deque


class Lengths:
    """The lengths of the containers near the top."""

    def __init__(self, roots: Iterable[object]) -> None:
        near = nearby(roots, budget=500, ends=20)
        self._before = [(obj, length(obj)) for obj in near if reflect.is_a(obj, *_fragile())]

    def changed(self) -> list[object]:
        """Return the containers whose length has changed since."""
        return [obj for obj, before in self._before if length(obj) != before]
