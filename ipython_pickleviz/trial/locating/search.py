"""Find routes to given objects among those that the pickler visited. Whole levels go through C calls, for speed."""

from __future__ import annotations

import gc
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, compress, count
from operator import or_
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.guards.limits import MAX_LOCATED
from ipython_pickleviz.trial.job import Visit

_CHUNK = 1024
_MAX_ROUTES = 4
_USUAL_LENGTH = 20
"""A longer route counts for more against ``MAX_LOCATED``, or a culprit in each link of a chain takes quadratic time."""
_ALIAS_BUDGET = 20_000
"""Objects that are searched for second routes even after every target has been found."""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Route:
    """An object, and how the search came to it."""

    obj: Any
    before: Route | None
    argument: int
    length: int = 1
    index: int | None = None
    """Where it stands in the object before, if that is a long list or tuple."""

    def objects(self) -> list[Any]:
        """From the argument down to this object."""
        route: Route | None = self
        found = []
        while route is not None:
            found.append(route.obj)
            route = route.before
        return found[::-1]


class _Level:
    """One level of the breadth-first search. Routes are worked out only for the objects that need one."""

    def __init__(self, objects: Sequence[Any], above: _Level | None = None) -> None:
        self.objects, self.above = objects, above
        self.positions: list[int] = []
        """The index of each owner in the level above."""
        self.ends: list[int] = []
        """Where the objects of each owner end. The last may be left out."""
        self.sequence: Sequence[Any] | None = None
        """The long list or tuple whose items these are."""
        self.start = 0
        """For a slice of a long level, where it starts."""
        self._routes: dict[int, Route] = {}

    def below(self, positions: list[int], views: list[Any]) -> _Level:
        """Return the level of these owners' parts. Each view is read only once, since a thread may resize it."""
        held = list(map(gc.get_referents, views))  # `get_referents` lists a sequence backwards.
        level = _Level(list(chain.from_iterable(map(reversed, held))), self)
        level.positions, level.ends = positions, list(accumulate(map(len, held)))
        return level

    def below_long(self, position: int, view: Any) -> _Level:
        """Return the level of one long container, to be searched in slices. A list or tuple is not copied."""
        sequence = view if type(view) in (list, tuple) else None
        level = _Level(gc.get_referents(view)[::-1] if sequence is None else sequence, self)
        level.positions, level.sequence = [position], sequence
        return level

    def slice(self, start: int) -> _Level:
        level = _Level(self.objects[start : start + _CHUNK], self.above)
        level.positions, level.ends, level.sequence, level.start = self.positions, self.ends, self.sequence, start
        return level

    def route(self, at: int) -> Route:
        climbed, level = [], self
        while level.above is not None and at not in level._routes:
            climbed.append((level, at))
            level, at = level.above, level._owner(at)
        route = level._routes.get(at) or Route(level.objects[at], None, at)
        for level, at in reversed(climbed):
            index = level.start + at if level.sequence is route.obj else None
            route = level._routes[at] = Route(level.objects[at], route, route.argument, route.length + 1, index)
        return route

    def _owner(self, at: int) -> int:
        return self.positions[bisect_right(self.ends, self.start + at)]


def indices(routes: Iterable[Route]) -> dict[int, set[int]]:
    """For each long list or tuple that the routes pass through, the items by which they leave it."""
    found: dict[int, set[int]] = {}
    for route in routes:
        while route.before is not None:
            if route.index is not None:
                found.setdefault(id(route.before.obj), set()).add(route.index)
            route = route.before
    return found


def find_routes(visit: Visit, targets: Mapping[int, object], hints: Sequence[float] = ()) -> dict[int, list[Route]]:
    """Routes to the targets, shortest first. ``hints`` say how far into the dump some of them stand, from 0 to 1."""
    return _Search(visit, targets, hints).run() if targets else {}


class _Search:
    def __init__(self, visit: Visit, targets: Mapping[int, object], hints: Sequence[float]) -> None:
        self.visit, self.targets, self.hints = visit, dict(targets), sorted(hints) or [0.0]
        self.missing = set(targets)
        self.scalar_targets = any(map(reflect.is_scalar, targets.values()))
        self.located: defaultdict[int, float] = defaultdict(float)
        self.routes: dict[int, list[Route]] = {}
        self.seen: set[int] = set()
        self.searched = 0

    def run(self) -> dict[int, list[Route]]:
        small = deque([_Level(self.visit.payload)])
        large: list[Iterator[_Level]] = []
        while self.missing or self.searched < _ALIAS_BUDGET:
            if small:
                self._expand(small.popleft(), small, large)
            elif not large:
                break
            elif (chunk := next(large[-1], None)) is None:
                large.pop()
            else:
                small.append(chunk)
        return self.routes

    def _expand(self, level: _Level, small: deque[_Level], large: list[Iterator[_Level]]) -> None:
        objects = level.objects
        self.searched += len(objects)
        if not self.scalar_targets and reflect.SCALAR_IDS.issuperset(map(id, map(type, objects))):
            return
        ids = list(map(id, objects))
        for at in list(compress(count(), map(self.targets.__contains__, ids))):
            self._found(ids[at], level, at)
        self.visit.fill_parts(objects)
        parts = self.visit.parts
        containers = map(reflect.CONTAINER_IDS.__contains__, map(id, map(type, objects)))
        positions = list(compress(count(), map(or_, containers, map(parts.__contains__, ids))))[::-1]
        first = dict(zip(map(ids.__getitem__, positions), positions, strict=True))
        fresh = set(first).difference(self.seen)
        self.seen |= fresh
        positions = sorted(map(first.__getitem__, fresh))
        views: list[Any] = list(map(parts.get, map(ids.__getitem__, positions), map(objects.__getitem__, positions)))
        if views and max(map(len, views)) > _CHUNK:
            for at, view in enumerate(views):
                if len(view) > _CHUNK:
                    large.append(self._chunks(level.below_long(positions[at], view)))
                    views[at] = ()
        below = level.below(positions, views)
        if len(below.objects) > 16 * _CHUNK:
            large.append(self._chunks(below))
        elif below.objects:
            small.append(below)

    def _found(self, key: int, level: _Level, at: int) -> None:
        if key not in self.targets:
            return
        routes = self.routes.setdefault(key, [])
        routes.append(level.route(at))
        if len(routes) == _MAX_ROUTES:
            del self.targets[key]
        if key in self.missing:
            self.missing.remove(key)
            kind = id(type(level.objects[at]))
            self.located[kind] += max(1, routes[0].length / _USUAL_LENGTH)
            if self.located[kind] >= MAX_LOCATED:
                self.targets = {key: obj for key, obj in self.targets.items() if id(type(obj)) != kind}
                self.missing &= self.targets.keys()

    def _chunks(self, level: _Level) -> Iterator[_Level]:
        """Slices of a long level, those first that lie nearest to where a target is expected."""
        total, hints = len(level.objects), self.hints

        def distance(start: int) -> float:
            after = bisect_right(hints, start / total)
            return min(abs(hint - start / total) for hint in hints[max(after - 1, 0) : after + 1])

        return map(level.slice, sorted(range(0, total, _CHUNK), key=distance))
