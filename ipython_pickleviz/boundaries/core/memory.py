"""Remember what has been checked, so that a loop of a hundred epochs costs one trial."""

from __future__ import annotations

import gc
import types
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import leading, links

_OBJECTS = 48
_KEPT = 256
_LEVELS, _PER_LEVEL = 5, 2000
_CODE = (type, types.ModuleType)
_PLAIN = reflect.SCALAR_IDS | reflect.CONTAINER_IDS


def outline(values: Sequence[object]) -> Hashable:
    """The types of the few objects nearest to the top. Most changes that break pickling show here."""
    level: list[Any] = list(values)
    kinds: list[int] = []
    seen: set[int] = set()
    while level and len(seen) < _OBJECTS:
        below = []
        for obj in level:
            kinds.append(id(obj.__code__ if type(obj) is types.FunctionType else type(obj)))
            if len(seen) < _OBJECTS and id(obj) not in seen and not reflect.is_scalar(obj):
                seen.add(id(obj))
                below += _held(obj)
        level = below
    return hash((*kinds, *map(id, map(type, level))))


def kinds(values: object) -> Hashable:
    """The types and the functions in a batch of tasks, or in a sample of a large one. Plain data cannot fail."""
    found: set[int] = set()
    level: list[Any] = [values]
    for _ in range(_LEVELS):
        if len(level) > _PER_LEVEL:
            level = level[:: len(level) // _PER_LEVEL + 1]
        if not _PLAIN.issuperset(map(id, map(type, level))):
            level = _note_kinds(level, found)
        level = gc.get_referents(*level)
        if not level:
            break
    return frozenset(found)


def _note_kinds(level: list[Any], found: set[int]) -> list[Any]:
    """Return the objects that are to be looked into."""
    data = []
    for obj in level:
        cls = type(obj)
        if cls is types.FunctionType:
            found.add(id(obj.__code__))
        elif id(cls) in _PLAIN:
            data.append(obj)
        elif issubclass(cls, _CODE):
            found.add(id(obj))
        else:
            found.add(id(cls))
            data.append(obj)
    return data


def _held(obj: Any) -> list[object]:
    if reflect.is_a(obj, type, types.ModuleType):
        return []
    if type(obj) is not types.FunctionType and (attributes := reflect.instance_dict(obj)):
        return list(attributes.values())[:100]
    return [link.target for link in links(obj, leading(4)) if link.step.kind != "class"]


class CheckedCalls:
    """A key holds the ``id()`` of objects, its anchors. Once one is gone its id may be reused, so the entry expires."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[list[weakref.ref[Any]], list[int]]] = {}

    def trials_of(self, key: Hashable) -> list[int] | None:
        """The numbers of the trials that were run for this key."""
        anchors, trials = self._entries.get(key, ([], None))
        return trials if all(anchor() is not None for anchor in anchors) else None

    def add(self, key: Hashable, anchors: Sequence[object], trials: list[int]) -> None:
        try:
            self._entries[key] = [weakref.ref(anchor) for anchor in anchors], trials
        except TypeError:
            return
        if len(self._entries) > _KEPT:
            del self._entries[next(iter(self._entries))]
