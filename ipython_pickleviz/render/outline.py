"""The folded graph as the lines of a text tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ipython_pickleviz.render.fold import Branch, fold
from ipython_pickleviz.render.words import clip, node_facts, node_flag, printable
from ipython_pickleviz.report.model import NodeStatus, ReportData

_MAX_INDENT = 60


@dataclass(frozen=True)
class Line:
    """One printable line, in parts that a format may style."""

    guide: str
    text: str
    facts: str = ""
    flag: str = ""
    status: NodeStatus = "ok"


def outline(data: ReportData) -> Iterator[Line]:
    """A line for each drawn node, and for each second way to one."""
    stack: list[tuple[Branch, str, str]] = [(root, "", "") for root in reversed(fold(data))]
    while stack:
        branch, guide, indent = stack.pop()
        node = branch.node
        name = ": ".join(printable(clip(part, 60)) for part in (branch.label, node.label or node.type) if part)
        yield Line(guide, name + (" …" if branch.folded else ""), node_facts(node), node_flag(node), node.status)
        for position, edge in enumerate(branch.links, 1):
            target = data.graph.nodes[edge.target]
            last = position == len(branch.links) and not branch.children
            text = f"{clip(edge.label, 60)} → same as {clip(target.path or target.label, 80)}"
            yield Line(indent + ("└─ " if last else "├─ "), printable(text), status="more")
        for position, child in enumerate(reversed(branch.children)):
            fork, below = ("├─ ", "│  ") if position else ("└─ ", "   ")
            stack.append((child, indent + fork, (indent + below)[:_MAX_INDENT]))
