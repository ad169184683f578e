"""Estimate how many pickled bytes and Python objects each branch holds, by sampling long containers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.sizing.sampling import every, repeats

_BUDGET = 60_000
_MAX_LEVELS = 60
_WHOLE = (1000, 32, 16)
"""Containers up to this length are read whole, by how many sampled containers lie above them."""
_SAMPLE = (48, 8, 4)
_REFERENCE = 2
_FAR_REFERENCE = 5
_NAME = 24


class Weight(NamedTuple):
    size: float
    objects: float


class Scales:
    """Weighs objects. One that is shared counts where it is met first."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._weights: dict[int, Weight] = {}
        self._budget = _BUDGET

    def weigh(self, obj: object) -> Weight:
        if id(obj) in self._weights:
            return self._weights[id(obj)]
        self._budget = max(self._budget, 200)
        return self._weigh(obj, 0, 0)

    def _weigh(self, obj: Any, level: int, sampled: int) -> Weight:
        cls = type(obj)
        if obj is None or cls is bool:
            return Weight(1, 0)
        if cls is int:
            return Weight(2, 0) if 0 <= obj < 256 else Weight(3 + obj.bit_length() // 8, 1)
        if cls is float:
            return Weight(9, 1)
        if id(obj) in self._weights:
            return Weight(_REFERENCE, 0)
        if reflect.is_scalar(obj):
            weight = Weight(len(obj) + 3, 1)
        else:
            self._weights[id(obj)] = Weight(_REFERENCE, 0)
            view = self._visit.view(obj)
            own = self._visit.bulk.get(id(obj), 0) + (3 if view or reflect.is_container(obj) else _NAME)
            inside = self._contents(view, level, sampled) if level < _MAX_LEVELS else Weight(0, 0)
            weight = Weight(own + inside.size, (cls is not tuple or view is not obj or level < 2) + inside.objects)
        self._weights[id(obj)] = weight
        return weight

    def _contents(self, view: Any, level: int, sampled: int) -> Weight:
        length, tier = len(view), min(sampled, len(_WHOLE) - 1)
        self._budget -= 1 + min(length, _WHOLE[tier])
        if self._budget < 0 and length > 8:
            tier = len(_WHOLE) - 1
        if self._budget < -_BUDGET:
            return Weight(4 * length, length)
        if length <= _WHOLE[tier]:
            return self._sum([*view, *view.values()] if type(view) is dict else [*view], level, sampled)
        stride = length // _SAMPLE[tier]
        # A first sample meets what the entries share, so that only their own bytes are scaled up.
        first = self._sum(every(view, 0, stride), level, sampled + 1)
        sample, times = every(view, stride // 2, stride), {}
        if not sampled and length > _WHOLE[0]:
            times = repeats(view, [obj for obj in sample if id(obj) not in self._weights and not _is_singleton(obj)])
        second = self._sum(sample, level, sampled + 1, times)
        scale = (length - len(range(0, length, stride))) / len(range(stride // 2, length, stride))
        return Weight(first.size + scale * second.size, first.objects + scale * second.objects)

    def _sum(self, objects: Any, level: int, sampled: int, repeated: Mapping[int, float] = {}) -> Weight:
        """A repeated object counts for its share: one whole, and references for the other times."""
        size = count = 0.0
        for obj in objects:
            times = repeated.get(id(obj), 1)
            weight = (times > 1 and self._weights.get(id(obj))) or self._weigh(obj, level + 1, sampled)
            again = weight.size if type(obj) is int or type(obj) is float else _FAR_REFERENCE
            size, count = size + (weight.size + (times - 1) * again) / times, count + weight.objects / times
        return Weight(size, count)


def _is_singleton(obj: object) -> bool:
    return obj is None or type(obj) is bool or (type(obj) is int and 0 <= obj < 256)
