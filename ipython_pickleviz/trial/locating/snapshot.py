"""A bounded picture of the objects: all that leads to a culprit, the largest of the rest, and "N more"."""

from __future__ import annotations

import gc
import heapq
import types
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ipython_pickleviz.known.looks import PLAIN, Column, look
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import Link, by_position, is_name, length
from ipython_pickleviz.report.facts import Step
from ipython_pickleviz.report.model import Edge, Graph, Node
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.guards.limits import MAX_NODES
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.locating.contents import Contents, node_of
from ipython_pickleviz.trial.locating.culprits import Located, Way
from ipython_pickleviz.trial.locating.describe import follow, shown
from ipython_pickleviz.trial.sizing.ledger import LEADING, SHORT, Ledger

_MAX_ROOTS = 12
_ENDS = 12
"""Of a longer way, so many steps are shown at either end."""
_WAY_NODES = MAX_NODES * 3 // 4
_NAMED_BYTES = 10_000
"""A heavy entry with at least this many bytes is labelled by its key, not by its position."""
_SHOWN = (40, 25, 12, 8)
"""How many children a node shows, by its depth."""
_SHOWN_ALIKE = (25, 25, 5, 3)


class _Child(NamedTuple):
    position: int | None
    link: Link
    size: int | None


class Snapshot:
    """Builds the graph of one dump."""

    def __init__(self, visit: Visit, ledger: Ledger) -> None:
        self._visit, self._ledger = visit, ledger
        self.nodes = [Node(0, "ok", visit.job.label, size=visit.size)]
        self.objects: list[Any] = [visit.payload]
        self._depths = [-1]
        self._edges: dict[int, dict[tuple[int, str], Edge]] = defaultdict(dict)
        self._placed: dict[tuple[int, str, int], int] = {}
        self._waiting: dict[int, tuple[list[_Child], int]] = {}
        """For each node that was read, the children that are not drawn, and how many more were not read."""
        self._tainted: set[int] = set()
        self.identities: dict[int, int] = {}
        for argument in visit.job.arguments[:_MAX_ROOTS]:
            self._root(argument)

    def _root(self, argument: Argument) -> int:
        position = next(at for at, other in enumerate(self._visit.job.arguments) if other is argument)
        return self._step(0, shown(argument), argument.name, argument.path, argument.exact, position)

    def graph(self, located: Located) -> Graph:
        for way in located.ways:
            if len(self.nodes) < _WAY_NODES:
                self._follow(way)
        for way in located.gaps[:10]:
            node = self._follow(way)
            self.nodes[node] = replace(self.nodes[node], status="unchecked")
        self._tainted = located.tainted
        self._fill()
        edges = [edge for own in self._edges.values() for edge in sorted(own.values(), key=_edge_order)]
        for edge in edges:
            if edge.shared:
                self.nodes[edge.target] = replace(self.nodes[edge.target], shared=True)
        return Graph(tuple(self.nodes), tuple(edges))

    def _follow(self, way: Way) -> int:
        argument, steps = way
        node, path, exact = self._root(argument), argument.path, argument.exact
        hidden = range(_ENDS, len(steps) - _ENDS)
        for at, link in enumerate(steps):
            path, exact = follow(path, exact, link)
            if at in hidden:
                continue
            entries, _ = look(self.objects[node]).entries or (self.objects[node], "")
            if link.target is entries is not self.objects[node] and at + 1 < len(steps):
                continue
            label = f"… {len(hidden):,} steps … {link.step.label}" if at - 1 in hidden else link.step.label
            is_entry = link.step.kind in ("item", "member") and length(entries) and at - 1 not in hidden
            node = self._step(node, link.target, label, path, exact, link.position if is_entry else None)
        return node

    def _step(self, parent: int, obj: Any, label: str, path: str, exact: bool, position: int | None) -> int:
        [size] = self._ledger.sizes(self.objects[parent], self.nodes[parent].size, [obj])
        return self._add(parent, obj, Edge(parent, 0, label, position=position), path, exact, size)

    def _add(self, parent: int, obj: Any, edge: Edge, path: str, exact: bool, size: int | None) -> int:
        known, edges = self.identities.get(id(obj)), self._edges[parent]
        if known is not None and (not reflect.is_scalar(obj) or self._ledger.size(obj)):
            edges.setdefault((known, edge.label), replace(edge, target=known, shared=True))
            return known
        if (place := (parent, edge.label, id(obj))) in self._placed:
            return self._placed[place]
        number = self._placed[place] = len(self.nodes)
        self.identities.setdefault(id(obj), number)  # A scalar may have several nodes, of which the first is kept.
        ratio = _sent_to_own(obj, size)
        shared = self._ledger.is_counted_elsewhere(obj, self.objects[parent]) or ratio < 1 / 2
        estimated = self._ledger.is_estimated(obj)
        if (room := self.nodes[parent].size) is not None and size is not None and size > room:
            estimated = estimated or size > room * 1.01 + 1000
            size = None if shared else room
        node = replace(node_of(number, obj, path, exact), size=size, estimated=estimated, defined_at=_defined_at(obj))
        if ratio > 1.005:
            node = replace(node, detail=f"{node.detail}, part of a larger tensor")
        elif self._ledger.borrows_entries(obj):
            node, shared = replace(node, detail="items counted elsewhere"), True
        self.nodes.append(replace(node, shared=shared))
        self.objects.append(obj)
        self._depths.append(self._depths[parent] + 1)
        edges[number, edge.label] = replace(edge, target=number)
        return number

    def _fill(self) -> None:
        """Draw every heavy object. Then expand the nodes that lead to culprits, and the heaviest others, until full."""
        on_ways, number = len(self.nodes), 1
        while number < len(self.nodes) and self._nodes_left():
            if self._is_heavy(self.nodes[number].size):
                heavy = [child for child in self._read(number) if self._is_heavy(child.size)]
                own = [child for child in heavy if not self._is_counted_elsewhere(number, child)]
                self._draw(number, own[: self._nodes_left()])
            number += 1

        def rank(node: Node) -> tuple[float, int]:
            if node.id < on_ways:
                return -float("inf"), node.id
            return -(node.size or 0) / 2 ** min(self._depths[node.id], 99), node.id

        pending, elsewhere = sorted(map(rank, self.nodes[1:])), []
        while pending:
            _, number = heapq.heappop(pending)
            before = len(self.nodes)
            chosen = self._choose(number)
            elsewhere.append((number, [child for child in chosen if self._is_counted_elsewhere(number, child)]))
            self._draw(number, [child for child in chosen if not self._is_counted_elsewhere(number, child)])
            for node in self.nodes[before:]:
                heapq.heappush(pending, rank(node))
        for number, children in elsewhere:  # These come last, so that each is first drawn where it is counted.
            for child in children:
                if self._nodes_left() or id(child.link.target) in self.identities:
                    self._draw(number, [child._replace(size=None)])
        for node in self.nodes[1:]:
            self._mark_undrawn(node)

    def _nodes_left(self) -> int:
        """Return how many more nodes fit, keeping one for each "N more" that may be needed."""
        return max(MAX_NODES - len(self.nodes) - sum(any(left) for left in self._waiting.values()) - 1, 0)

    def _is_heavy(self, size: int | None) -> bool:
        return size is not None and size >= self._ledger.heavy_bytes

    def _is_counted_elsewhere(self, number: int, child: _Child) -> bool:
        return self._ledger.is_counted_elsewhere(child.link.target, self.objects[number])

    def _choose(self, number: int) -> list[_Child]:
        """Choose the heaviest children, or the first ones if their sizes are similar or their order matters."""
        if self._nodes_left() < 2 and not self._edges[number]:
            return []
        children = self._read(number)
        alike = bool(children) and children[0].link.step.repeated
        quota = (_SHOWN_ALIKE if alike else _SHOWN)[min(self._depths[number], len(_SHOWN) - 1)]
        # Further repeats of a culprit are left among the "N more", where they cannot be taken for healthy.
        healthy = [child for child in children if not alike or id(child.link.target) not in self._tainted]
        if not self.nodes[number].ordered:
            healthy.sort(key=lambda child: -((child.size or 0).bit_length() // 2))
        return healthy[: min(quota, self._nodes_left())]

    def _draw(self, number: int, children: list[_Child]) -> None:
        node, (waiting, unread) = self.nodes[number], self._waiting.get(number, ([], 0))
        for position, link, size in children:
            is_named = self._is_heavy(size) and (size or 0) >= _NAMED_BYTES
            if not is_named and id(link.target) not in self._tainted and not node.ordered:
                link = by_position(self.objects[number], link)
            edge = Edge(number, 0, link.step.label, position=position)
            self._add(number, link.target, edge, *follow(node.path, node.exact, link), size)
        drawn = {id(child.link) for child in children}
        if drawn:
            self._waiting[number] = [child for child in waiting if id(child.link) not in drawn], unread

    def _mark_undrawn(self, node: Node) -> None:
        obj, edges = self.objects[node.id], self._edges[node.id].values()
        if node.id not in self._waiting and not edges:
            self.nodes[node.id] = replace(node, truncated=self._has_children(obj) and Contents(obj).count > 0)
            return
        waiting, unread = self._waiting.get(node.id, ([], 0))
        if not (left := len(waiting) + unread):
            return
        if not edges:
            self.nodes[node.id] = replace(node, truncated=True)
            return
        own = sum(self.nodes[edge.target].size or 0 for edge in edges if not edge.shared)
        size, number = None if node.size is None else max(node.size - own, 0), len(self.nodes)
        self.nodes.append(Node(number, "more", f"{left:,} more", "", node.path, node.exact, size, node.estimated, left))
        self.objects.append(None)
        self._edges[node.id][number, ""] = Edge(node.id, number)

    def _has_children(self, obj: Any) -> bool:
        return type(obj) is Column or (not reflect.is_scalar(obj) and bool(self._visit.view(obj)))

    def _read(self, number: int) -> list[_Child]:
        """The children that are not drawn yet: what the object holds, less what its hooks leave behind."""
        if number in self._waiting:
            return list(self._waiting[number][0])
        node, obj = self.nodes[number], self.objects[number]
        if not self._has_children(obj):
            return []
        contents = Contents(obj)
        found = contents.at(range(contents.length if contents.length <= SHORT else LEADING))
        if contents.length > SHORT and self._is_heavy(node.size) and self._ledger.has_outliers:
            found |= contents.among(self._ledger.heavy)
        found |= contents.members
        taken = self._match_ways(number, found, contents.length)
        unread = contents.count - len(found.keys() | taken)
        links: list[tuple[int | None, Link]] = [(at, link) for at, link in sorted(found.items()) if at not in taken]
        if contents.look is PLAIN and not reflect.is_container(obj):
            pickled = _pickled_ids(self._visit.view(obj))
            links = [(at, link) for at, link in links if id(link.target) in pickled or (at or 0) < contents.length]
            links += [(None, link) for link in self._repacked(number, found.values())]
        sizes = self._sizes(node, obj, [link.target for _, link in links])
        children = [_Child(at, link, size) for (at, link), size in zip(links, sizes, strict=True)]
        self._waiting[number] = children, unread
        return list(children)

    def _match_ways(self, number: int, found: dict[int, Link], entries: int) -> set[int]:
        """Return the positions already drawn on the way to a culprit, and give those edges their place and label."""
        edges = self._edges[number]
        taken = {edge.position for edge in edges.values() if edge.position is not None}
        for key, edge in edges.items():
            same = [at for at, link in found.items() if link.target is self.objects[edge.target] and at not in taken]
            if edge.position is None and same:
                at = min(same, key=lambda at: found[at].step.label != edge.label)
                edges[key] = replace(edge, position=at, label=found[at].step.label if at >= entries else edge.label)
                taken.add(at)
        return taken

    def _repacked(self, number: int, held: Iterable[Link]) -> list[Link]:
        """Return links to the heavy values that ``__getstate__`` made, which the object itself does not hold."""
        view, known = self._visit.view(self.objects[number]), {id(link.target) for link in held}
        known |= {id(self.objects[edge.target]) for edge in self._edges[number].values()}
        state = view[2] if len(view) > 2 and type(view[2]) is dict and len(view[2]) <= SHORT else {}
        made = [(key, value) for key, value in state.items() if id(value) in self._ledger.heavy and is_name(key)]
        steps = [(f"[{key!r}]", value) for key, value in made if id(value) not in known]
        return [Link(Step("state", None, f"state{key}"), value, f".<state>{key}", exact=False) for key, value in steps]

    def _sizes(self, node: Node, obj: Any, targets: list[Any]) -> list[int | None]:
        real = iter(self._ledger.sizes(obj, node.size, [target for target in targets if type(target) is not Column]))
        # Two splits of a dataset have the same columns, which count under only one of them.
        sent = sum(target.nbytes or 0 for target in targets if type(target) is Column) <= (node.size or 0) * 1.1

        def column_size(column: Column) -> int | None:
            if not sent:
                return None
            return column.nbytes if column.objects is None else self._ledger.measure_alone(column.objects.tolist())

        return [column_size(target) if type(target) is Column else next(real) for target in targets]


def _sent_to_own(obj: Any, size: int | None) -> float:
    """How a tensor's size in the dump compares with that of its elements. The first view of a storage sends it all."""
    own = look(obj).nbytes if "torch.Tensor" in reflect.lineage(type(obj)) else None
    return 1 if not own or size is None or abs(size - own) <= 1000 else size / own


def _edge_order(edge: Edge) -> tuple[bool, int]:
    return edge.position is None, edge.target if edge.position is None else edge.position


def _pickled_ids(view: Iterable[Any]) -> set[int]:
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
                level += wrapper[:SHORT] if many else gc.get_referents(wrapper)
    return found | set(map(id, level))


def _defined_at(obj: Any) -> str:
    """Return ``file:line``. The path is shortened later, when the report is assembled."""
    if reflect.is_scalar(obj) or reflect.is_container(obj) or type(obj) is Column:
        return ""
    place = origins.definition_of(obj).place
    return "" if place is None else f"{place.file}:{place.line}"
