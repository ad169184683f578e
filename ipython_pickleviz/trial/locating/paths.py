"""Turn the objects that a pickler passed through into the steps that a user would write."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import Link, among, leading, links, placed
from ipython_pickleviz.report.facts import Step
from ipython_pickleviz.trial.job import Adapter

_DETOUR_DEPTH = 4
_DETOUR_OBJECTS = 2000


class Namer:
    """Names the steps of many routes. It reads each container once, or only at its ``indices`` if they are known."""

    def __init__(
        self, routes: Iterable[Sequence[Any]], adapters: Sequence[Adapter], indices: Mapping[int, set[int]]
    ) -> None:
        self.wanted = {id(obj) for route in routes for obj in route}
        self._adapters, self._indices = adapters, indices
        self._known: dict[int, dict[int, Link]] = {}

    def steps(self, start: object, route: Sequence[Any]) -> list[Link]:
        """Return links from ``start`` to the route's last object, skipping temporaries such as reduce values."""
        position = {id(obj): at for at, obj in reversed(list(enumerate(route)))}
        found: list[Link] = []
        here, at = start, position.get(id(start), -1)
        while here is not route[-1] and at < len(route) - 1:
            onward = self._direct(here, route, at) or self._detour(here, position, at) or [self._state(route, at)]
            found += onward
            here = onward[-1].target
            at = max(position[id(here)], at + 1)
        return found

    def _links(self, owner: object) -> dict[int, Link]:
        if id(owner) not in self._known:
            known = self._known[id(owner)] = {}
            indices = self._indices.get(id(owner))
            for link in links(owner, placed(indices) if indices else among(self.wanted), self._adapters):
                if id(link.target) in self.wanted:
                    known.setdefault(id(link.target), link)
        return self._known[id(owner)]

    def _direct(self, owner: object, route: Sequence[Any], at: int) -> list[Link]:
        known = self._links(owner)
        return next(([known[id(obj)]] for obj in route[at + 1 : at + 12] if id(obj) in known), [])

    def _detour(self, owner: object, position: dict[int, int], at: int) -> list[Link]:
        """Where a hook has repacked its state, look a little way through what the object really holds."""
        pending: deque[tuple[object, list[Link]]] = deque([(owner, [])])
        seen = {id(owner)}
        while pending and len(seen) < _DETOUR_OBJECTS:
            obj, way = pending.popleft()
            for key, link in self._links(obj).items():
                if position.get(key, -1) > at:
                    return [*way, link]
            if len(way) + 1 < _DETOUR_DEPTH:
                for link in links(obj, leading(100), self._adapters):
                    opaque = reflect.is_scalar(link.target) or reflect.is_a(link.target, type, types.ModuleType)
                    if not opaque and id(link.target) not in seen:
                        seen.add(id(link.target))
                        pending.append((link.target, [*way, link]))
        return []

    def _state(self, route: Sequence[Any], at: int) -> Link:
        """Return an inexact link to the next object that is not just a container made by a hook."""
        end = at + 1
        while end < len(route) - 1 and reflect.is_container(route[end]):
            end += 1
        inner = self._links(route[end - 1]).get(id(route[end])) if end - 1 > at else None
        key = inner.step.label if inner is not None and type(inner.step.key) is str else ""
        return Link(Step("state", None, f"state{key}"), route[end], f".<state>{key}", exact=False)
