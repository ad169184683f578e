"""Open and search the live objects behind a report. It holds none of them, and runs none of their code."""

from __future__ import annotations

import os
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ipython_pickleviz.known.looks import Column, look
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.objects import reflect, roots
from ipython_pickleviz.objects.links import Link, length
from ipython_pickleviz.objects.resizing import is_change
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.report.model import Node, ReportData
from ipython_pickleviz.trial.locating.contents import Contents, node_of
from ipython_pickleviz.trial.locating.describe import follow
from ipython_pickleviz.trial.locating.finder import MAX_HITS, MAX_SECONDS, Finder, Route, is_code
from ipython_pickleviz.trial.record import OverrunError, Sink

_MAX_OPEN, _MAX_PAGE = 200, 100
_MEASURED = 1 << 20
_SCALARS = frozenset(map(reflect.qualified, reflect.SCALARS))
_AGAIN = "Run the check again"


class _UnreachableError(Exception):
    """Says why, to the user."""


@dataclass(eq=False)
class _Seen:
    """An object as it was drawn."""

    node: Node
    identity: int | None
    children: dict[int, _Seen] = field(default_factory=dict)


class _Here(NamedTuple):
    obj: Any
    seen: _Seen
    route: Route
    path: str
    exact: bool


class Explorer:
    """A route starts with the number of a crossing, and then that of an argument."""

    _open: ClassVar[dict[str, Explorer]] = {}

    def __init__(self, data: ReportData, identities: Mapping[int, int], types: Collection[str]) -> None:
        """``types`` are those that the check has met. An object of any other has not been judged."""
        self._data, self._identities, self._types = data, identities, types

    def publish(self) -> str:
        """A token by which the extension can ask for it."""
        self._open[token := os.urandom(8).hex()] = self
        if len(self._open) > _MAX_OPEN:
            del self._open[next(iter(self._open))]
        return token

    @classmethod
    def answer(cls, request: Mapping[str, Any]) -> dict[str, Any]:
        if (explorer := cls._open.get(request["token"])) is None:
            return {"error": f"The object is gone: this kernel does not know the report. {_AGAIN}."}
        return explorer.serve(request)

    def serve(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the nodes that were ``found``, each after its parent, and the routes of a search's ``hits``."""
        if (shell := running_shell()) is not None and History.of(shell).is_running:  # a widget can ask past a cell
            return {"error": "The kernel is busy. Try again once the cell has ended."}
        try:
            if "query" in request:
                return self._search(request["query"])
            here = self._reach(tuple(request["route"]), [])
            return {"found": [entry for _, entry in self._children(here, request["positions"][:_MAX_PAGE])]}
        except _UnreachableError as error:
            return {"error": str(error)}
        except Exception as error:
            if is_change(error):
                return {"error": "The object is changing: another thread is writing to it."}
            return {"error": f"picklecheck failed with {reflect.error_text(error)}"}

    @cached_property
    def _top(self) -> dict[int, _Seen]:
        graph = self._data.graph
        seen = [_Seen(node, self._identities.get(node.id)) for node in graph.nodes]
        for edge in graph.edges:
            if edge.position is not None:
                seen[edge.source].children[edge.position] = seen[edge.target]
        return {at: seen[it.node] for at, it in enumerate(self._data.crossings) if it.node is not None}

    def _root(self, route: Route) -> _Here:
        seen = self._top[route[0]].children[route[1]]
        node, shell = seen.node, running_shell()
        if seen.identity is None:
            raise _UnreachableError(f"`{node.path}` is not in this kernel: it was seen in another process.")
        found = roots.find(seen.identity, [] if shell is None else list(shell.user_ns.values()))
        if not found or reflect.qualified(type(found[0])) != node.type:
            raise _UnreachableError(f"`{node.path}` is gone. Keep it in a variable, and run the check again.")
        _compare(found[0], seen)
        return _Here(found[0], seen, route[:2], node.path, node.exact)

    def _reach(self, route: Route, found: list[dict[str, Any]]) -> _Here:
        here = self._root(route)
        for position in route[2:]:
            if not (children := self._children(here, [position])):
                raise _changed(here.seen)
            here, entry = children[0]
            found.append(entry)
        return here

    def _children(self, here: _Here, positions: Sequence[int]) -> list[tuple[_Here, dict[str, Any]]]:
        contents, known = Contents(here.obj), here.seen.children
        links = contents.at([*positions, *list(known)[:_MAX_PAGE]])
        for position, link in links.items():
            if position in known:
                _compare(link.target, known[position])
                if type(link.target) is Column and not known[position].node.path.endswith(link.suffix):
                    raise _changed(here.seen)
        if any(position not in links for position in list(known)[:_MAX_PAGE]):
            raise _changed(here.seen)
        return [self._child(here, at, links[at], contents.count) for at in positions if at in links]

    def _child(self, here: _Here, position: int, link: Link, siblings: int) -> tuple[_Here, dict[str, Any]]:
        obj, (path, exact) = link.target, follow(here.path, here.exact, link)
        size = _size(obj)
        opens = not reflect.is_scalar(obj) and not is_code(type(obj)) and Contents(obj).count > 0
        node = replace(node_of(0, obj, path, exact), size=size, estimated=True, truncated=opens)
        is_new = node.type not in self._types and not reflect.is_container(obj) and type(obj) is not Column
        if not reflect.is_scalar(obj) and (is_new or self._is_doubtful(here.seen.node)):
            node = replace(node, status="unchecked", inside=True)
        seen = here.seen.children.setdefault(position, _Seen(node, id(obj)))
        route = (*here.route, position)
        entry = {"route": route, "label": link.step.label, "node": to_json(node), "siblings": siblings}
        return _Here(obj, seen, route, path, exact), entry

    def _is_doubtful(self, parent: Node) -> bool:
        """Whether a child that the check did not draw may be, or hold, a culprit."""
        repeats = any(finding.count > 1 for finding in self._data.findings if finding.stage != "cost")
        if parent.findings and all(self._data.findings[at].stage == "cost" for at in parent.findings):
            return repeats
        return any(item.limit for item in self._data.unchecked) or (
            repeats if parent.status == "path" else parent.status != "ok"
        )

    def _search(self, query: str) -> dict[str, Any]:
        finder, found, remarks = Finder(query), list[dict[str, Any]](), []
        starts = [(at, position) for at, top in self._top.items() for position in top.children]
        searched: set[int | None] = set()
        for start in starts:
            seen = self._top[start[0]].children[start[1]]
            if seen.identity in searched or seen.node.type in (*_SCALARS, "function"):
                continue
            searched.add(seen.identity)
            try:
                root = self._root(start)
            except _UnreachableError as error:
                remarks.append(str(error))
            else:
                finder.search(root.obj, root.path, start)
        for route in finder.hits:
            self._reach(route, found)
        if finder.timed_out:
            remarks.append(
                f"The search stopped at its limit of {MAX_SECONDS} s, so there may be more. A path is faster."
            )
        more = len(finder.hits) >= MAX_HITS
        remark = " ".join(remarks[-2:])
        return {"found": found, "hits": list(finder.hits), "more": more, "timedOut": finder.timed_out, "remark": remark}


def _compare(obj: object, seen: _Seen) -> None:
    node = seen.node
    if type(obj) is Column or node.type in _SCALARS:
        return
    if seen.identity not in (None, id(obj)) or reflect.qualified(type(obj)) != node.type:
        raise _changed(seen)
    if (now := length(obj)) != node.length:
        raise _changed(seen, f": its length was {node.length:,}, and is {now:,}")


def _changed(seen: _Seen, how: str = "") -> _UnreachableError:
    return _UnreachableError(f"`{seen.node.path}` has changed since the check{how}. {_AGAIN}.")


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        raise OverrunError


def _size(obj: Any) -> int | None:
    """Of an array, or of a little plain data. Anything else would have to run its hooks."""
    if type(obj) in (str, bytes, bytearray):
        return len(obj) if type(obj) is not str or obj.isascii() else len(obj.encode(errors="replace"))
    if not reflect.is_container(obj):
        return look(obj).nbytes
    try:
        _PlainPickler(sink := Sink(keep=False, limit=_MEASURED)).dump(obj)
    except (OverrunError, RecursionError, pickle.PicklingError):
        return None
    return sink.size
