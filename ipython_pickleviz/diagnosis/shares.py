"""The table of where an inspected object's bytes are. It opens the object down to where they divide."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ipython_pickleviz.report.model import Graph, Node, Share

_ROWS = 8
"""How many small attributes are named."""
_LEAST_ENTRY = 1000
_NEARLY_ALL, _HEAVY, _SLIGHT = 0.9, 0.01, 0.001
_LONG, _MANY = 12, 50
"""More entries than the first, or more hidden members than the second, stay under their holder's row."""


def shares_of(graph: Graph, root: int) -> tuple[Share, ...]:
    whole = graph.nodes[root]
    return _with_percents(_Table(graph, whole).rows()) if whole.size else ()


class _Table:
    def __init__(self, graph: Graph, whole: Node) -> None:
        self._whole, self._total = whole, whole.size or 0
        self._children: dict[int, list[Node]] = defaultdict(list)
        self._long: set[int] = set()
        self._nodes = graph.nodes
        self._ways = {edge.target: edge for edge in graph.edges if not edge.shared}
        for edge in graph.edges:
            node = graph.nodes[edge.target]
            if node.status == "more" and (node.length or 0) > _MANY and not graph.nodes[edge.source].ordered:
                self._long.add(edge.source)
            elif not edge.shared and node.status != "more" and node.size:
                self._children[edge.source].append(node)
                if edge.label.startswith("[") and len(self._children[edge.source]) > _LONG:
                    self._long.add(edge.source)

    def rows(self) -> list[Share]:
        parts = list(self._children[self._whole.id])
        arguments = {node.id for node in parts}
        while wrapper := next((node for node in parts if self._is_wrapper(node, node.id in arguments)), None):
            parts = [node for node in parts if node is not wrapper] + self._children[wrapper.id]
        parts.sort(key=lambda node: -(node.size or 0))
        rows, left = [], self._total
        seen = [node for node in parts[:_ROWS] if (node.size or 0) >= _SLIGHT * self._total]
        for node in [node for at, node in enumerate(parts) if at < max(len(seen), 3) or self._is_heavy(node)]:
            rows += self._divided(node)
            left -= node.size or 0
        if left > 0:
            rows.append(Share("", left, 0, rest=True, estimated=any(row.estimated for row in rows)))
        return rows

    def _is_heavy(self, node: Node) -> bool:
        return (node.size or 0) >= _HEAVY * self._total

    def _is_wrapper(self, node: Node, is_argument: bool) -> bool:
        size, inner = node.size or 0, sum(child.size or 0 for child in self._children[node.id])
        is_large = self._is_heavy(node) if is_argument else size >= _NEARLY_ALL * self._total
        return is_large and node.id not in self._long and (node.length or 0) <= _LONG and inner >= size / 2

    def _divided(self, node: Node) -> list[Share]:
        own, rows, left = self._row(node), [], node.size or 0
        for entry in sorted(map(self._core, self._outliers(node)), key=lambda entry: -(entry.size or 0)):
            if _LEAST_ENTRY <= (entry.size or 0) <= left:
                rows.append(replace(self._row(entry), nested=True))
                left -= entry.size or 0
        if not rows:
            return [own]
        if left:
            estimated = any(row.estimated for row in (own, *rows))
            rows.append(Share(node.path, left, 0, node.id, rest=True, nested=True, estimated=estimated))
        return [replace(own, percent=None), *rows]

    def _row(self, node: Node) -> Share:
        name, size = self._name(node), node.size or 0
        return Share(
            node.path, size, 0, node.id, shared=node.shared, name=name, type=node.label, estimated=node.estimated
        )

    def _name(self, node: Node) -> str:
        """The path, with a plain step wherever it needs a call such as ``dict.__getitem__(data, 'train')``."""
        steps = []
        while (way := self._ways[node.id]).source != self._whole.id:
            holder = self._nodes[way.source]
            steps.append(node.path.removeprefix(holder.path) if node.path.startswith(holder.path) else way.label)
            node = holder
        return node.path + "".join(reversed(steps))

    def _core(self, node: Node) -> Node:
        """The part that is nearly all of an entry."""
        inner = (child for child in self._children[node.id] if (child.size or 0) >= _NEARLY_ALL * (node.size or 0))
        return node if (child := next(filter(self._is_heavy, inner), None)) is None else self._core(child)

    def _outliers(self, node: Node) -> list[Node]:
        """The heavy entries of long containers."""
        heavy = list(filter(self._is_heavy, self._children[node.id]))
        if node.id in self._long or (node.length or 0) > _ROWS:
            return heavy
        return [entry for child in heavy for entry in self._outliers(child)]


def _with_percents(rows: list[Share]) -> tuple[Share, ...]:
    """Rounded down, and then up where that has cut off most, until they make 100."""
    total = sum(row.size for row in rows if row.percent is not None)
    parts = {at: divmod(100 * row.size, total) for at, row in enumerate(rows) if row.percent is not None}
    short = 100 - sum(percent for percent, _ in parts.values())
    raised = sorted(parts, key=lambda at: -parts[at][1])[:short]
    return tuple(
        replace(row, percent=parts[at][0] + (at in raised)) if at in parts else row for at, row in enumerate(rows)
    )
