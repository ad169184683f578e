"""The list of known types."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache

from ipython_pickleviz import plugins
from ipython_pickleviz.known.record import KnownType

_OWN = (
    "archives",
    "builtin",
    "databases",
    "files",
    "hdf5",
    "messages",
    "models",
    "threads",
)
_UNKNOWN = KnownType(())


@cache
def known_types() -> dict[str, KnownType]:
    records = plugins.gather(KnownType, (f"ipython_pickleviz.known.{name}" for name in _OWN), "ipython_pickleviz.types")
    return {name: record for record in reversed(records) for name in record.names}


def known(lineage: Iterable[str]) -> KnownType:
    """Return the record of the first of these classes that has one, or else an empty one."""
    return next(filter(None, map(known_types().get, lineage)), _UNKNOWN)


def refusal(call: ast.Call) -> str:
    """Return why a call cannot be repeated in a worker, if any type knows a reason."""
    return next(filter(None, (record.refuses(call) for record in known_types().values())), "")


def is_second_open(error: str) -> bool:
    """Whether a library has refused to open again what this process has open."""
    return any(record.opens_once and record.opens_once in error for record in known_types().values())
