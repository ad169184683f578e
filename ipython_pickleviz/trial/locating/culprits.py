"""Turn the failures of a dump into culprits: find each one's path, and count those that repeat."""

from __future__ import annotations

import dataclasses
import types
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import compress, islice, repeat
from operator import countOf, is_
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import Link
from ipython_pickleviz.report.facts import Culprit
from ipython_pickleviz.report.model import MAX_MORE_PATHS, Unchecked
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.locating.describe import Describer, ellipsis_link, follow, shown, with_name_lookup
from ipython_pickleviz.trial.locating.paths import Namer
from ipython_pickleviz.trial.locating.search import Route, find_routes, indices
from ipython_pickleviz.trial.record import Failure

_MAX_MEMBERS = MAX_MORE_PATHS + 1
_MAX_GROUPS = 500
_MAX_GAPS = 50

Way = tuple[Argument, list[Link]]
"""An argument, and the links that lead from it to an object."""


@dataclass
class Located:
    """The culprits as plain facts, and the ways to them through live objects, which the graph must show."""

    culprits: list[Culprit] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    ways: list[Way] = field(default_factory=list)
    """The first way of every group comes before any repeats, in case the graph has no room for all."""
    gaps: list[Way] = field(default_factory=list)
    tainted: set[int] = field(default_factory=set)
    """The identities of all objects on the way to any culprit, repeats included."""


@dataclass
class _Group:
    members: list[tuple[Failure, list[Way]]] = field(default_factory=list)
    repeats: int = 0


def locate(visit: Visit) -> Located:
    return _Locator(visit).run()


class _Locator:
    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self.subjects = [(failure, *self._subjects(failure)) for failure in visit.failures]
        targets = {id(obj): obj for _, objects, _ in self.subjects for obj in objects}
        targets |= {id(gap.obj): gap.obj for gap in visit.gaps[:_MAX_GAPS] if gap.obj is not visit.payload}
        offsets = [failure.offset for failure in visit.failures if failure.offset is not None]
        hints = [offset / (visit.sink.size or 1) for offset in offsets]
        if len(offsets) < len(targets):  # A target whose offset is unknown is searched for from the start.
            hints.append(0.0)
        routes = find_routes(visit, targets, hints)
        self.routes = {key: [(route, route.objects()) for route in found] for key, found in routes.items()}
        passed = [objects for found in self.routes.values() for _, objects in found]
        beyond = [failure.beyond for failure in visit.failures if failure.beyond]
        known = {} if beyond else indices(route for found in routes.values() for route in found)
        self.namer = Namer([*passed, *beyond], visit.job.adapters, known)
        self.describer = Describer(visit.job.namespace)

    def _subjects(self, failure: Failure) -> tuple[list[Any], int]:
        """Return the objects to find paths to, and how many more there are. A class is found by its instances."""
        cls, objects = failure.obj, self.visit.objects
        if reflect.is_a(cls, type) and failure.is_direct:
            instances = list(islice(compress(objects, map(is_, map(type, objects), repeat(cls))), _MAX_MEMBERS))
            if len(instances) == _MAX_MEMBERS:
                return instances, countOf(map(is_, map(type, objects), repeat(cls)), True) - _MAX_MEMBERS
            if instances:
                return instances, 0
        return [failure.obj], 0

    def _way(self, route: Route, objects: list[Any], failure: Failure | None = None) -> Way:
        argument = self.visit.job.arguments[route.argument]
        beyond, onward = (failure.beyond, failure.onward) if failure else ((), ())
        return argument, [*self.namer.steps(shown(argument), [*objects, *beyond]), *onward]

    def run(self) -> Located:
        groups: dict[Hashable, _Group] = {}
        first_of_type: dict[Hashable, _Group] = {}
        lost: list[Failure] = []
        for failure, objects, more in self.subjects:
            for obj in objects:
                if not (routes := self.routes.get(id(obj))):
                    lost.append(failure)
                    continue
                way = self._way(*routes[0], failure)
                group = groups.setdefault((_kind(failure), _shape(way)), _Group())
                first_of_type.setdefault(_kind(failure), group)
                if len(group.members) < _MAX_MEMBERS:
                    others = [self._way(*route, failure) for route in routes[1:]]
                    group.members.append((failure, [way, *others]))
                else:
                    group.repeats += 1
            if more and _kind(failure) in first_of_type:
                first_of_type[_kind(failure)].repeats += more
        for failure in lost:  # A hook has moved or dropped these since the pickler met them.
            if _kind(failure) in first_of_type:
                first_of_type[_kind(failure)].repeats += 1
            else:
                way = self.visit.job.arguments[0], [ellipsis_link(failure.target)]
                groups[_kind(failure), None] = first_of_type[_kind(failure)] = _Group([(failure, [way])])
        return self._located(list(groups.values()))

    def _located(self, groups: list[_Group]) -> Located:
        located = Located(unchecked=list(self._unchecked()), tainted=self.namer.wanted)
        if len(groups) > _MAX_GROUPS:
            reason = f"{len(groups) - _MAX_GROUPS:,} more kinds of failing object lie beyond the limit of {_MAX_GROUPS}"
            located.unchecked.append(Unchecked("", reason, limit=True))
            groups = groups[:_MAX_GROUPS]
        for group in groups:
            for at, (failure, ways) in enumerate(group.members):
                located.culprits.append(self._culprit(failure, ways, 0 if at else group.repeats))
        located.ways += [group.members[0][1][0] for group in groups]
        located.ways += [way for group in groups for way in group.members[0][1][1:]]
        located.ways += [ways[0] for group in groups for _, ways in group.members[1:3]]
        found = (self.routes.get(id(gap.obj)) for gap in self.visit.gaps[:_MAX_GAPS])
        located.gaps = [self._way(*routes[0]) for routes in found if routes]
        return located

    def _culprit(self, failure: Failure, ways: list[Way], repeats: int) -> Culprit:
        chains = [self.describer.chain(*way) for way in ways]
        aliases = {chain[-1].path: chain for chain in chains[1:] if chain[-1].path != chains[0][-1].path}
        argument, steps = ways[0]
        culprit = Culprit(
            failure.stage,
            failure.cause,
            chains[0],
            failure.error,
            aliases=tuple(aliases.values()),
            repeats=repeats,
            certain=failure.certain,
            details=failure.details,
            doubt=self.visit.doubt_about(failure, [shown(argument), *(link.target for link in steps)]),
        )
        if not failure.is_direct or not reflect.is_a(failure.obj, type, types.FunctionType):
            return culprit
        definition = origins.definition_of(failure.obj, aliases=failure.cause == "raised")
        details = with_name_lookup(failure.details, failure.obj, definition)
        return dataclasses.replace(culprit, definition=definition, details=details)

    def _unchecked(self) -> Iterator[Unchecked]:
        gaps = sorted(self.visit.gaps[:_MAX_GAPS], key=lambda gap: not gap.limit)
        totals = Counter(gap.reason for gap in self.visit.gaps)
        for gap in [*gaps, *(gap for gap in self.visit.gaps[_MAX_GAPS:] if gap.limit)]:
            if not (total := totals.pop(gap.reason, 0)):
                continue
            path = self.visit.job.arguments[0].path
            if routes := self.routes.get(id(gap.obj)):
                argument, steps = self._way(*routes[0])
                path = argument.path
                for link in steps:
                    path, _ = follow(path, True, link)
            yield Unchecked(path, gap.reason + (f" (and {total - 1:,} more like it)" if total > 1 else ""), gap.limit)


def _kind(failure: Failure) -> Hashable:
    obj: Any = failure.target
    what = obj.__code__ if type(obj) is types.FunctionType else obj if reflect.is_a(obj, type) else type(obj)
    return failure.stage, failure.cause, failure.error.partition(":")[0], id(what)


def _shape(way: Way) -> Hashable:
    """Equal for paths that differ only in indices, or in how often they go round a recursive structure."""
    argument, steps = way
    owners = [shown(argument), *(link.target for link in steps)]
    pairs = zip(owners, steps, strict=False)
    return argument.name, frozenset(
        (id(type(owner)), "" if link.step.repeated else link.step.label) for owner, link in pairs
    )
