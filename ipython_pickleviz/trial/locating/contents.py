"""What is drawn below an object. Each child has a position, by which a page of them can be asked for later."""

from __future__ import annotations

from collections.abc import Container, Iterable
from itertools import islice
from typing import Any

from ipython_pickleviz.known.looks import Column, look
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import Chooser, Link, among, items, leading, length, links, placed
from ipython_pickleviz.report.model import Node
from ipython_pickleviz.trial.locating.describe import kind_of

_MAX_FOUND = 300


class Contents:
    """The children of an object: first its entries, if it is a container, and then its other members."""

    def __init__(self, obj: Any) -> None:
        self.look = look(obj)
        self.entries, self._through = self.look.entries or (obj, "")
        self.length = length(self.entries) or 0
        held = () if type(obj) is Column else links(obj, leading(0))
        own = (link for link in held if link.step.kind != "class" and not self.look.hides(link.step.key, link.target))
        self.members = dict(enumerate([*self.look.members, *own], self.length))
        self.count = self.length + len(self.members)

    def at(self, positions: Iterable[int]) -> dict[int, Link]:
        wanted = set(positions)
        return self._entries(placed(wanted)) | {at: link for at, link in self.members.items() if at in wanted}

    def among(self, identities: Container[int]) -> dict[int, Link]:
        """The entries that are one of these objects."""
        return self._entries(lambda entries, count: islice(among(identities)(entries, count), _MAX_FOUND))

    def _entries(self, choose: Chooser) -> dict[int, Link]:
        found = (link for link in items(self.entries, choose) if link.step.kind != "key")
        return {link.position: link._replace(suffix=self._through + link.suffix) for link in found}


def node_of(number: int, obj: Any, path: str, exact: bool) -> Node:
    """A healthy node, as yet without a size."""
    seen, is_column = look(obj), type(obj) is Column
    label, kind = ("column", "") if is_column else (_label(obj), reflect.qualified(type(obj)))
    return Node(number, "ok", label, kind, path, exact, length=length(obj), detail=seen.detail, ordered=seen.ordered)


def _label(obj: Any) -> str:
    kind = kind_of(obj)
    if kind in ("instance", "container"):
        return reflect.class_qualname(type(obj)).rpartition(".")[2]
    name = origins.definition_of(obj).qualname
    return "lambda" if name.endswith("<lambda>") else f"{kind} {name.rpartition('<locals>.')[2]}"
