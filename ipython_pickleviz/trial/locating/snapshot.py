"""A bounded picture of the objects: all that leads to a culprit, the largest of the rest, and "N more"."""

from __future__ import annotations

import dataclasses
import gc
import heapq
import types
from collections.abc import Iterable
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import Link, by_position, leading, length, links
from ipython_pickleviz.report.model import Edge, Graph, Node
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.guards.limits import MAX_NODES
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.locating.culprits import Located, Way
from ipython_pickleviz.trial.locating.describe import follow, kind_of, shown
from ipython_pickleviz.trial.sizing.sizes import Scales

_ROOTS = 12
_ENDS = 12
"""Of a longer way, so many steps are shown at either end."""
_WAY_NODES = MAX_NODES * 3 // 4
_CANDIDATES = 200
_HEAVY_SHARE, _HEAVY_BYTES = 0.01, 10_000
"""An entry that has both is named by its key."""
_SHOWN = (40, 25, 12, 8)
"""Children of one node, by its depth."""
_SHOWN_ALIKE = (25, 25, 5, 3)


class Snapshot:
    """Builds the graph of one dump."""

    def __init__(self, visit: Visit, scales: Scales) -> None:
        self._visit, self._scales = visit, scales
        self._nodes = [Node(0, "ok", visit.job.label, size=visit.size)]
        self._objects: list[Any] = [None]
        self._depths = [-1]
        self._edges: dict[tuple[int, int, str], Edge] = {}
        self._placed: dict[tuple[int, str, int], int] = {}
        self._tainted: set[int] = set()
        self.identities: dict[int, int] = {}
        for argument in visit.job.arguments[:_ROOTS]:
            self._root(argument)

    def _root(self, argument: Argument) -> int:
        return self._add(0, shown(argument), argument.name, argument.path, argument.exact)

    def graph(self, located: Located) -> Graph:
        for way in located.ways:
            if len(self._nodes) < _WAY_NODES:
                self._follow(way)
        for way in located.gaps[:10]:
            node = self._follow(way)
            self._nodes[node] = dataclasses.replace(self._nodes[node], status="unchecked")
        self._tainted = located.tainted
        self._fill()
        return Graph(tuple(self._nodes), tuple(self._edges.values()))

    def _follow(self, way: Way) -> int:
        argument, steps = way
        node, path, exact = self._root(argument), argument.path, argument.exact
        hidden = range(_ENDS, len(steps) - _ENDS)
        for at, link in enumerate(steps):
            path, exact = follow(path, exact, link)
            if at not in hidden:
                label = f"… {len(hidden):,} steps … " * (at - 1 in hidden) + link.step.label
                node = self._add(node, link.target, label, path, exact)
        return node

    def _add(self, parent: int, obj: Any, label: str, path: str, exact: bool) -> int:
        known = self.identities.get(id(obj))
        if known is not None and not reflect.is_scalar(obj):
            self._edges.setdefault((parent, known, label), Edge(parent, known, label, shared=True))
            return known
        if (place := (parent, label, id(obj))) in self._placed:
            return self._placed[place]
        number = self._placed[place] = len(self._nodes)
        self.identities.setdefault(id(obj), number)  # a scalar has a node in each place; those on the ways come first
        size = min(round(self._scales.weigh(obj).size), self._visit.size)
        estimated = not reflect.is_scalar(obj) and id(obj) not in self._visit.bulk
        kind = reflect.qualified(type(obj))
        self._nodes.append(Node(number, "ok", _label(obj), kind, path, exact, size, estimated, length(obj)))
        self._nodes[-1] = dataclasses.replace(self._nodes[-1], defined_at=_defined_at(obj))
        self._objects.append(obj)
        self._depths.append(self._depths[parent] + 1)
        self._edges[parent, number, label] = Edge(parent, number, label)
        return number

    def _fill(self) -> None:
        """Open the nodes on the ways, then the heaviest of the rest, until the snapshot is full."""
        pending = [(-float("inf"), number) for number in range(1, len(self._nodes))]
        while pending:
            _, number = heapq.heappop(pending)
            before = len(self._nodes)
            self._open(number)
            for node in self._nodes[before:]:
                if node.status != "more":
                    heapq.heappush(pending, (-(node.size or 0) / 2 ** self._depths[node.id], node.id))

    def _open(self, number: int) -> None:
        node, obj = self._nodes[number], self._objects[number]
        room = MAX_NODES - len(self._nodes) - 1
        if reflect.is_scalar(obj) or not self._visit.view(obj):
            return
        present = {label for source, _, label in self._edges if source == number}
        if room < 2 and not present:
            self._nodes[number] = dataclasses.replace(node, truncated=True)
            return
        children = self._children(obj)
        unread = max((node.length or 0) - _CANDIDATES, 0)
        missing = [link for link in children if link.step.label not in present]
        alike = bool(children) and children[0].step.repeated
        quota = (_SHOWN_ALIKE if alike else _SHOWN)[min(self._depths[number], len(_SHOWN) - 1)]
        # Further repeats of a culprit are left among the "N more", where they cannot be taken for healthy.
        healthy = [link for link in missing if not alike or id(link.target) not in self._tainted]
        chosen = self._heaviest(healthy, max(min(quota, room), 0))
        heavy = max(self._visit.size * _HEAVY_SHARE, _HEAVY_BYTES)
        for named in chosen:
            is_shown = id(named.target) in self._tainted or self._scales.weigh(named.target).size >= heavy
            link = named if is_shown else by_position(obj, named)
            self._add(number, link.target, link.step.label, *follow(node.path, node.exact, link))
        beyond_read = len(present - {link.step.label for link in children}) if unread else 0
        if (left := len(missing) - len(chosen) + unread - beyond_read) > 0:
            self._more(node, left)

    def _more(self, parent: Node, left: int) -> None:
        own = (edge.target for edge in self._edges.values() if edge.source == parent.id and not edge.shared)
        size = max((parent.size or 0) - sum(self._nodes[child].size or 0 for child in own), 0)
        number = len(self._nodes)
        self._nodes.append(Node(number, "more", f"{left:,} more", "", parent.path, parent.exact, size, True, left))
        self._objects.append(None)
        self._depths.append(0)
        self._edges[parent.id, number, ""] = Edge(parent.id, number)

    def _heaviest(self, children: list[Link], most: int) -> list[Link]:
        """In their own order. Among children of about one size, the first win."""
        ranks = sorted(range(len(children)), key=lambda at: -_magnitude(self._scales.weigh(children[at].target).size))
        return [children[at] for at in sorted(ranks[:most])]

    def _children(self, obj: Any) -> list[Link]:
        """What the object holds, less what its hooks leave behind."""
        held = list(links(obj, leading(_CANDIDATES), self._visit.job.adapters))
        if reflect.is_container(obj):
            return held
        pickled = self._packed(self._visit.view(obj))
        return [link for link in held if link.step.kind != "class" and id(link.target) in pickled]

    def _packed(self, view: Iterable[Any]) -> set[int]:
        """The identities in a reduce value, down through the builtin containers that wrap its state."""
        found: set[int] = set()
        level = list(view)[:5000]
        for _ in range(4):
            found.update(map(id, level))
            wrappers = [obj for obj in level[:5000] if reflect.is_a(obj, dict, list, tuple, types.CellType)]
            level = []
            for wrapper in wrappers:
                many = type(wrapper) is list and len(wrapper) > 5000
                if many or (length(wrapper) or 0) <= 5000:
                    level += wrapper[:_CANDIDATES] if many else gc.get_referents(wrapper)
        return found | set(map(id, level))


def _magnitude(size: float) -> int:
    return int(size).bit_length() // 2


def _label(obj: Any) -> str:
    kind = kind_of(obj)
    if kind in ("instance", "container"):
        return reflect.class_qualname(type(obj)).rpartition(".")[2]
    name = origins.definition_of(obj).qualname
    return "lambda" if name.endswith("<lambda>") else f"{kind} {name.rpartition('<locals>.')[2]}"


def _defined_at(obj: Any) -> str:
    """A place as ``file:line``, which the report's author shortens."""
    if reflect.is_scalar(obj) or reflect.is_container(obj):
        return ""
    place = origins.definition_of(obj).place
    return "" if place is None else f"{place.file}:{place.line}"
