"""Estimate how many Python objects each branch holds, by sampling long containers."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.sizing.sampling import every_nth, repeats

_BUDGET = 60_000
_MAX_LEVELS = 60
_WHOLE = (1000, 32, 16)
"""Containers up to this length are read whole, by how many sampled containers lie above them."""
_SAMPLE = (48, 8, 4)


class ObjectCounter:
    """Counts objects, or ``only`` those with these identities. One that is shared counts where it is met first."""

    def __init__(self, visit: Visit, only: Container[int] | None = None) -> None:
        self._visit, self._only = visit, only
        self._counts: dict[int, float] = {}
        self._budget = _BUDGET

    def count(self, obj: object) -> float:
        if id(obj) in self._counts:
            return self._counts[id(obj)]
        self._budget = max(self._budget, 200)
        return self._count(obj, 0, 0)

    def _count(self, obj: Any, level: int, sampled: int) -> float:
        cls = type(obj)
        if is_singleton(obj):
            return 0
        count = 1.0 if self._only is None or id(obj) in self._only else 0.0
        if cls is int or cls is float:
            return count
        if id(obj) in self._counts:
            return 0
        if not reflect.is_scalar(obj):
            self._counts[id(obj)] = 0
            view = self._visit.view(obj)
            inside = self._contents(view, level, sampled) if level < _MAX_LEVELS else 0
            is_inner_tuple = cls is tuple and view is obj and level >= 2
            count = inside if is_inner_tuple else count + inside
        self._counts[id(obj)] = count
        return count

    def _contents(self, view: Any, level: int, sampled: int) -> float:
        length, tier = len(view), min(sampled, len(_WHOLE) - 1)
        self._budget -= 1 + min(length, _WHOLE[tier])
        if self._budget < 0 and length > 8:
            tier = len(_WHOLE) - 1
        if self._budget < -_BUDGET:
            return length if self._only is None else 0
        if length <= _WHOLE[tier]:
            return self._sum([*view, *view.values()] if type(view) is dict else [*view], level, sampled)
        stride = length // _SAMPLE[tier]
        # A first sample meets what the entries share, so that only their own objects are scaled up.
        first = self._sum(every_nth(view, 0, stride), level, sampled + 1)
        sample, times = every_nth(view, stride // 2, stride), {}
        if not sampled and length > _WHOLE[0]:
            times = repeats(view, [obj for obj in sample if id(obj) not in self._counts and not is_singleton(obj)])
        scale = (length - len(range(0, length, stride))) / len(range(stride // 2, length, stride))
        return first + scale * self._sum(sample, level, sampled + 1, times)

    def _sum(self, objects: Any, level: int, sampled: int, repeated: Mapping[int, float] = {}) -> float:
        """Add up the counts. An object that occurs n times in the container adds 1/n of its count each time."""
        total = 0.0
        for obj in objects:
            times = repeated.get(id(obj), 1)
            known = self._counts.get(id(obj)) if times > 1 else None
            total += (known or self._count(obj, level + 1, sampled)) / times
        return total


def is_singleton(obj: object) -> bool:
    return obj is None or type(obj) is bool or (type(obj) is int and 0 <= obj < 256)
