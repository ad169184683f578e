"""Ever smaller copies of a report, for a notebook that must stay small."""

from __future__ import annotations

import dataclasses
import heapq
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ipython_pickleviz import helper
from ipython_pickleviz.render.fold import Tree
from ipython_pickleviz.render.words import clip, without_helper
from ipython_pickleviz.report.model import Edge, Fix, Graph, Node, ReportData

_WHOLE = "`%%picklecheck -o report` keeps the whole report in a variable."
_HELPER_AS_CELL = re.compile(rf"def {helper.NAME}\(.*\n(?: .*\n|\n)*")
_SEE_ABOVE = "# First copy the code of the first fix that defines `share_with_workers`.\n"


def abridgements(data: ReportData) -> Iterator[ReportData]:
    """The report itself, then copies that give up more and more. The composed repair is kept as long as it can be."""
    steps: list[tuple[str, Callable[[ReportData], ReportData]]] = [
        ("", _helper_only_once),
        ("", partial(prune, limit=300)),
        ("", partial(prune, limit=200)),
        ("", partial(prune, limit=120)),
        ("the text of `share_with_workers.py` in the diff", _strip_helper),
        ("the workers' batches in later findings", partial(_strip_lanes, keep=2)),
        ("the Apply buttons of single fixes", partial(_strip_fixes, code=False)),
        ("the diffs of single fixes", partial(_strip_fixes, code=True)),
        ("the workers' batches", partial(_strip_lanes, keep=0)),
        ("the ends of long texts", partial(_shorten, length=400, items=50)),
        ("part of the graph", partial(prune, limit=40)),
        ("the repair", lambda data: replace(data, repair=None)),
        ("the ends of long texts", partial(_shorten, length=120, items=50)),
        ("the graph", partial(prune, limit=0)),
        ("all but the first findings", partial(_shorten, length=120, items=10)),
        ("all but the first findings", partial(_shorten, length=60, items=2)),
    ]
    yield data
    lost: dict[str, None] = {}
    for loss, step in steps:
        smaller = step(data)
        if smaller == data:
            continue
        data = smaller
        if loss:  # A healthy branch that goes is counted in its "N more", and needs no remark.
            lost[loss] = None
        yield replace(
            data, abridged=f"Left out to keep the notebook small: {', '.join(lost)}. {_WHOLE}" if lost else ""
        )


def prune(data: ReportData, limit: int) -> ReportData:
    """Keep ``limit`` nodes: first those that lead to findings, then the largest. The rest become "N more"."""
    if len(data.graph.nodes) <= limit:
        return data
    tree = Tree(data.graph)
    kept = _choose(tree, limit)
    ids = {old: new for new, old in enumerate(sorted(kept))}
    nodes: list[Node] = [replace(tree.nodes[old], id=new) for old, new in ids.items()]
    edges = [
        replace(edge, source=ids[edge.source], target=ids[edge.target])
        for edge in data.graph.edges
        if edge.source in ids and edge.target in ids
    ]
    for old, new in ids.items():
        hidden = [tree.nodes[edge.target] for edge in tree.children[old] if edge.target not in ids]
        hidden += [Node(edge.target, "ok") for edge in tree.shared[old] if edge.target not in ids]
        if hidden and len(hidden) == len(tree.children[old]) + len(tree.shared[old]):
            nodes[new] = replace(nodes[new], truncated=True)
        elif hidden:
            edges.append(Edge(new, len(nodes)))
            nodes.append(tree.summary(nodes[new], hidden, len(nodes)))

    def moved(node: int | None) -> int | None:
        return None if node is None else ids.get(node)

    return replace(
        data,
        graph=Graph(tuple(nodes), tuple(edges)),
        findings=tuple(replace(finding, node=moved(finding.node)) for finding in data.findings),
        shares=tuple(replace(share, node=moved(share.node)) for share in data.shares),
        crossings=tuple(replace(crossing, node=moved(crossing.node)) for crossing in data.crossings),
    )


def _choose(tree: Tree, limit: int) -> set[int]:
    def rank(index: int) -> tuple[bool, int, int]:
        return index not in tree.leading, -(tree.nodes[index].size or 0), index

    kept: set[int] = set()
    frontier = sorted(map(rank, tree.roots))
    while frontier and len(kept) < limit:
        index = heapq.heappop(frontier)[2]
        kept.add(index)
        for edge in tree.children[index]:
            if tree.nodes[edge.target].status != "more":
                heapq.heappush(frontier, rank(edge.target))
    return kept


def _strip_lanes(data: ReportData, *, keep: int) -> ReportData:
    """A finding keeps all its lanes or none, since some of them could hide a repeat or a dead worker."""
    with_lanes = [index for index, finding in enumerate(data.findings) if finding.lanes]
    findings = list(data.findings)
    for index in with_lanes[keep:]:
        findings[index] = replace(findings[index], lanes=())
    return replace(data, findings=tuple(findings))


def _helper_only_once(data: ReportData) -> ReportData:
    """Many fixes bring the same long file. Apply writes the kernel's own copy, and the first fix keeps one to copy."""
    copies: list[Fix] = []

    def strip(fix: Fix) -> Fix:
        files = tuple(replace(it, hunks=()) if (it.path, it.base) == (helper.FILE, None) else it for it in fix.files)
        if not (pasted := _HELPER_AS_CELL.match(fix.snippet)):
            return replace(fix, files=files)
        copies.append(fix)
        return replace(
            fix, files=files, snippet=_SEE_ABOVE + fix.snippet[pasted.end() :] if copies[1:] else fix.snippet
        )

    findings = tuple(replace(finding, fixes=tuple(map(strip, finding.fixes))) for finding in data.findings)
    return replace(data, findings=findings)


def _strip_fixes(data: ReportData, *, code: bool) -> ReportData:
    def strip(fix: Fix) -> Fix:
        fix = replace(fix, cells=(), files=(), rerun=(), steps=(), reload=(), live=None)
        return replace(fix, diff="", snippet="") if code else fix

    findings = tuple(replace(finding, fixes=tuple(map(strip, finding.fixes))) for finding in data.findings)
    return replace(data, findings=findings)


def _strip_helper(data: ReportData) -> ReportData:
    """The repair's files still hold it, so Apply writes it."""
    return replace(data, repair=data.repair and replace(data.repair, diff=without_helper(data.repair.diff)))


def _shorten(data: ReportData, *, length: int, items: int) -> ReportData:
    """Clip texts and lists. Edits are never clipped, since half an edit would damage a cell."""

    def shorten(value: Any, most: int) -> Any:
        if isinstance(value, str):
            return clip(value, length)
        if isinstance(value, tuple):
            return tuple(shorten(item, min(most, 3)) for item in value[:most])
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{f.name: shorten(getattr(value, f.name), most) for f in dataclasses.fields(value)})
        return value

    graph = Graph(*(tuple(shorten(item, 3) for item in part) for part in (data.graph.nodes, data.graph.edges)))
    shares = tuple(shorten(share, 3) for share in data.shares)
    rest: ReportData = shorten(replace(data, graph=Graph(), repair=None), items)
    return replace(rest, graph=graph, shares=shares, repair=data.repair)
