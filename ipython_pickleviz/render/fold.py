"""Choose what a static picture shows: the ways to findings are open, and healthy branches are folded."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ipython_pickleviz.report.model import Edge, Graph, Node, ReportData

MAX_BRANCHES = 70
"""A picture stops opening healthy nodes at this many."""


class Tree:
    """A graph's own edges as a forest, with its shared edges beside it."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.children: dict[int, list[Edge]] = defaultdict(list)
        self.shared: dict[int, list[Edge]] = defaultdict(list)
        self.parents: dict[int, int] = {}
        known = range(len(graph.nodes))
        for edge in graph.edges:
            if edge.source not in known or edge.target not in known:
                continue
            if edge.shared or edge.target in self.parents:
                self.shared[edge.source].append(edge)
            else:
                self.parents[edge.target] = edge.source
                self.children[edge.source].append(edge)
        self.roots = [index for index in known if index not in self.parents]
        self.leading: set[int] = set()
        """The nodes that are at, or on the way to, something to look at."""
        for index in known:
            at = None if graph.nodes[index].status in ("ok", "more") or graph.nodes[index].inside else index
            while at is not None and at not in self.leading:
                self.leading.add(at)
                at = self.parents.get(at)

    def summary(self, parent: Node, hidden: Sequence[Node], index: int) -> Node:
        """One "N more" node that stands for ``hidden``."""
        length = sum((node.length or 1) if node.status == "more" else 1 for node in hidden)
        return Node(
            index,
            "more",
            f"{length:,} more",
            path=parent.path,
            exact=parent.exact,
            size=sum(node.size or 0 for node in hidden) or None,
            estimated=any(node.estimated for node in hidden),
            length=length,
        )


@dataclass
class Branch:
    """A node as it is drawn."""

    node: Node
    label: str = ""
    children: list[Branch] = field(default_factory=list)
    links: list[Edge] = field(default_factory=list)
    """Its edges to shared objects, which are drawn elsewhere."""
    folded: bool = False
    """True if it has children and none is drawn."""


def fold(data: ReportData) -> list[Branch]:
    """The branch of each crossing."""
    tree = Tree(data.graph)
    levels, width = (3, 6) if data.inspection and data.ok else (1, 3)
    roots = [Branch(tree.nodes[index]) for index in tree.roots]
    total = sum(root.node.size or 0 for root in roots)
    queue, drawn = deque((root, 0) for root in roots), len(roots)
    while queue:
        branch, depth = queue.popleft()
        index = branch.node.id
        edges = tree.children[index]
        leads = any(edge.target in tree.leading for edge in edges)
        crowded = drawn > MAX_BRANCHES
        is_long = (branch.node.length or 0) > width
        is_slight = branch.node.size is not None and branch.node.size < total / 100
        if not leads and (depth >= levels or crowded or (depth > 1 and (is_long or is_slight))):
            branch.folded = bool(edges or tree.shared[index]) or branch.node.truncated
            continue
        _open(tree, branch, 0 if crowded or (leads and depth >= 2) else width)
        drawn += len(branch.children)
        queue.extend((child, depth + 1) for child in branch.children if child.node.status != "more")
    return roots


def _open(tree: Tree, branch: Branch, width: int) -> None:
    edges = tree.children[branch.node.id]
    healthy = [edge for edge in edges if edge.target not in tree.leading and tree.nodes[edge.target].status != "more"]
    healthy.sort(key=lambda edge: -(tree.nodes[edge.target].size or 0))
    kept = healthy if len(healthy) == width + 1 else healthy[:width]
    shown = [edge for edge in edges if edge.target in tree.leading] + kept
    if branch.node.ordered:
        shown = [edge for edge in edges if edge in shown]
    branch.children = [Branch(tree.nodes[edge.target], edge.label) for edge in shown]
    targets = {edge.target for edge in shown}
    links = sorted(tree.shared[branch.node.id], key=lambda edge: edge.target not in tree.leading)
    branch.links = links[: max(width, 3)]
    hidden = [tree.nodes[edge.target] for edge in edges if edge.target not in targets]
    if hidden := hidden + [Node(edge.target, "ok") for edge in links[len(branch.links) :]]:
        branch.children.append(Branch(tree.summary(branch.node, hidden, len(tree.nodes) + branch.node.id)))
    branch.folded = not edges and branch.node.truncated


def walk(roots: Sequence[Branch]) -> Iterator[Branch]:
    """Every branch, parents first."""
    stack = list(reversed(roots))
    while stack:
        branch = stack.pop()
        yield branch
        stack.extend(reversed(branch.children))
