"""Join the graphs of all crossings into one, and mark the culprits and the ways to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ipython_pickleviz.diagnosis.places import Places
from ipython_pickleviz.report.facts import Problem, Trial
from ipython_pickleviz.report.model import Edge, Graph, Node, NodeStatus

_MAX_NODES = 600
_STRENGTH: tuple[NodeStatus, ...] = ("ok", "more", "unchecked", "path", "warning", "culprit")


class Picture:
    """Grows by one crossing at a time. Those with findings should come first, while there is room."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._nodes: list[Node] = []
        self._edges: list[Edge] = []
        self.identities: dict[int, int] = {}
        """The identity of each node's object, where that is one of this process."""

    def graph(self) -> Graph:
        return Graph(tuple(self._nodes), tuple(self._edges))

    def add(
        self, trial: Trial, problems: Mapping[int, Problem], *, ambiguous: bool
    ) -> tuple[int | None, dict[int, int]]:
        """``problems`` are by the numbers of their findings. Returns the root, and the node of each finding.

        ``ambiguous`` says that the same call also crosses in another way.
        """
        graph = _labelled(trial, ambiguous=ambiguous)
        if not graph.nodes:
            return None, {}
        nodes = list(graph.nodes)
        parents = {edge.target: edge.source for edge in graph.edges if not edge.shared}
        blamed = {number: _mark(nodes, parents, trial, number, problem) for number, problem in problems.items()}
        _shade(nodes, parents, trial, problems)
        if len(self._nodes) + len(nodes) > _MAX_NODES:
            kept = [node for node in nodes if node.id == 0 or node.status in ("path", "warning", "culprit")]
            holders = {parents[node.id] for node in kept if node.id}
            nodes = [replace(node, truncated=node.id not in holders and node.id in parents.values()) for node in kept]
        ids = {node.id: len(self._nodes) + position for position, node in enumerate(nodes)}
        self._nodes += [
            replace(node, id=ids[node.id], defined_at=self._places.of_text(node.defined_at)) for node in nodes
        ]
        if trial.site.rank is None and trial.site.action != "return":
            self.identities |= {ids[node]: key for key, node in trial.outcome.identities.items() if node in ids}
        edges = (edge for edge in graph.edges if edge.source in ids and edge.target in ids)
        self._edges += [replace(edge, source=ids[edge.source], target=ids[edge.target]) for edge in edges]
        return ids[0], {number: ids[node] for number, node in blamed.items()}


def _labelled(trial: Trial, *, ambiguous: bool) -> Graph:
    graph, site = trial.outcome.graph, trial.site

    def label(edge: Edge) -> str:
        if edge.source == 0 and site.action == "return" and edge.label == "dataset":
            return "sent back"
        return graph.nodes[edge.target].path[:60] if edge.source == 0 and edge.label == "obj" else edge.label

    root = f"{site.callee} ({site.action})" if ambiguous else site.label
    nodes = (*(replace(node, label=root) for node in graph.nodes[:1]), *graph.nodes[1:])
    return Graph(nodes, tuple(replace(edge, label=label(edge)) for edge in graph.edges))


def _mark(nodes: list[Node], parents: Mapping[int, int], trial: Trial, number: int, problem: Problem) -> int:
    identities = trial.outcome.identities
    nearest = next(
        (identities[t.identity] for t in (problem.blamed, *problem.holders[::-1]) if t.identity in identities), 0
    )
    repeats: Sequence[int | None] = [identities.get(culprit.chain[at].identity) for culprit, at in problem.others]
    for node in dict.fromkeys(each for each in (nearest, *repeats) if each is not None):
        _raise_to(nodes, node, "culprit" if problem.severity == "error" else "warning")
        nodes[node] = replace(nodes[node], findings=(*nodes[node].findings, number))
        while node in parents:
            node = parents[node]
            _raise_to(nodes, node, "path")
    return nearest


def _shade(nodes: list[Node], parents: Mapping[int, int], trial: Trial, problems: Mapping[int, Problem]) -> None:
    """Something fails inside an object that is blamed as a whole, so none of its parts may look healthy."""
    blamed = (pair for problem in problems.values() for pair in ((problem.culprit, problem.index), *problem.others))
    wholes = {
        trial.outcome.identities.get(culprit.chain[at].identity)
        for culprit, at in blamed
        if culprit.stage != "cost" and at < len(culprit.chain) - 1
    }
    for node in nodes:  # a parent comes before its children
        if node.id in parents and parents[node.id] in wholes:
            wholes.add(node.id)
            if node.status == "ok":
                nodes[node.id] = replace(node, status="unchecked", inside=True)


def _raise_to(nodes: list[Node], node: int, status: NodeStatus) -> None:
    nodes[node] = replace(nodes[node], status=max(nodes[node].status, status, key=_STRENGTH.index))
