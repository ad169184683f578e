"""Search all of a live object for a name, a key or a type, without running its code."""

from __future__ import annotations

import re
import types
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.known.looks import look, looker
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import container_base
from ipython_pickleviz.trial.locating.contents import Contents

MAX_HITS, MAX_SECONDS = 30, 10
Route = tuple[int, ...]
"""The position of each object among the children of the one before it."""
_Children = tuple[Iterable[Any] | None, Iterable[Any]]
"""Their names, unless they are numbered, and the objects."""
_Place = tuple[Any, Any, int]
"""An object, the place of its holder, and its position there."""

_STEP = re.compile(r"""\[\s*(['"]?)(.*?)\1\s*\]|([^.\[\]]+)""")
_CODE = (type, types.ModuleType, types.FunctionType, types.CodeType, types.FrameType)
"""These are not searched, because they lead to every object in the interpreter."""


def steps_of(path: str) -> list[str]:
    """Split a path into names, so that ``layer1[0].conv1`` equals ``layer1.0.conv1``."""
    return [(match[2] or match[3] or "").lower() for match in _STEP.finditer(path)]


class Finder:
    """Searches breadth first. A word matches part of a name, a key or a type; a path matches whole names."""

    def __init__(self, query: str) -> None:
        self._word, self._steps = query.strip().lower(), steps_of(query.strip())
        self._is_path = self._steps != [self._word]
        self._kinds: dict[int, tuple[bool, Callable[[Any], _Children] | None]] = {}
        self._deadline = real_time.monotonic() + MAX_SECONDS
        self.hits: dict[Route, None] = {}
        self.timed_out = False

    def search(self, root: object, path: str, start: Route) -> None:
        """Add the matches under ``root`` to ``hits``. The query may begin with ``path``, which is the root's own."""
        own = steps_of(path)
        top: _Place = root, None, 0
        for tail in (own[at:] for at in range(len(own))):
            if self._steps[: len(tail)] == tail and self._follow(top, self._steps[len(tail) :], start):
                return
        pending, seen, passed = deque([top]), {id(root)}, []
        while pending and len(self.hits) < MAX_HITS:
            if len(seen) > 10_000 and self._is_path and self.hits and len(pending) > 10_000:
                return  # a path that was found near the top is not sought in every row
            if real_time.monotonic() > self._deadline:
                self.timed_out = True
                return
            passed.append(place := pending.popleft())  # Keep it alive, so that its `id` is not reused.
            self._scan(place, pending, seen, start)

    def _scan(self, place: _Place, pending: deque[_Place], seen: set[int], start: Route) -> None:
        if (read_children := self._kind(type(place[0]))[1]) is None:
            return
        names, values = read_children(place[0])
        word, kinds, first = self._word, self._kinds, next(iter(self._steps), "")
        index = int(first) if first.isdecimal() and len(first) < 20 else None
        for position, (name, value) in enumerate(zip(names or repeat(None), values, strict=False)):
            matches, opens = kinds.get(id(type(value))) or self._kind(type(value))
            if type(name) is str:
                name = name.lower()
                matches, begins = matches or word in name, name == first
            else:
                key = position if name is None else name
                begins = type(key) is int and key == index
            if matches or begins:
                self._follow((value, place, position), [] if matches else self._steps[1:], start)
                if len(self.hits) >= MAX_HITS:
                    return
            if opens and id(value) not in seen:
                seen.add(id(value))
                pending.append((value, place, position))

    def _follow(self, place: _Place, steps: list[str], start: Route) -> bool:
        for step in steps:
            if (read_children := self._kind(type(place[0]))[1]) is None:
                return False
            if child := _named(read_children(place[0]), step):
                place = child[1], place, child[0]
            elif f".{step}" != (look(place[0]).entries or ((), ""))[1]:  # a path may name the list that is not drawn
                return False
        route = []
        while place[1] is not None:
            route.append(place[2])
            place = place[1]
        self.hits[(*start, *reversed(route))] = None
        return True

    def _kind(self, cls: type) -> tuple[bool, Callable[[Any], _Children] | None]:
        if id(cls) not in self._kinds:
            self._kinds[id(cls)] = self._word in reflect.qualified(cls).lower(), _child_reader(cls)
        return self._kinds[id(cls)]


def _named(children: _Children, step: str) -> tuple[int, Any] | None:
    names, values = children
    index = int(step) if step.isdecimal() and len(step) < 19 else None
    if names is None:
        return None if index is None else next(islice(enumerate(values), index, None), None)
    for position, (name, value) in enumerate(zip(names, values, strict=False)):
        key = position if name is None else name
        if (type(key) is str and key.lower() == step) or (type(key) is int and key == index):
            return position, value
    return None


def is_code(cls: type) -> bool:
    return any(type.__subclasscheck__(kind, cls) for kind in _CODE)


def _child_reader(cls: type) -> Callable[[Any], _Children] | None:
    """Return a function that lists an instance's children in the order of `Contents`, but faster for common types."""
    if id(cls) in reflect.SCALAR_IDS or is_code(cls):
        return None
    if id(cls) in reflect.CONTAINER_IDS:
        return _of_dict if cls is dict else lambda obj: (None, obj)
    if looker(cls) is not None:
        return _of_contents
    if type.__subclasscheck__(tuple, cls) and type(fields := reflect.class_attribute(cls, "_fields")) is tuple:
        return lambda obj: (fields, tuple.__iter__(obj))
    bases = [reflect.class_dict(base) for base in reflect.mro(cls)[:-1]]
    if bases and all("__slots__" not in base and "__module__" in base for base in bases):  # all written in Python
        return lambda obj: _of_dict(reflect.instance_dict(obj))
    return _of_contents


def _of_dict(obj: dict[Any, Any]) -> _Children:
    return obj, obj.values()


def _of_contents(obj: Any) -> _Children:
    contents = Contents(obj)
    entries, members = contents.entries, contents.members.values()
    names: Iterable[Any] = repeat(None, contents.length)
    values: Iterable[Any] = ()
    if reflect.is_a(entries, dict):
        names, values = dict.keys(entries), dict.values(entries)
    elif contents.length:
        values = container_base(entries).__iter__(entries)
    own = ("" if link.step.key is None else link.step.key for link in members)
    return chain(names, own), chain(values, (link.target for link in members))
