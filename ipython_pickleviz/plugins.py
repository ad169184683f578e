"""Gather records from our own modules, and from the entry points of other packages."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module, metadata
from typing import TypeVar

T = TypeVar("T")
faults: dict[str, str] = {}
"""Why an entry point could not be used, by its name. Every report says so."""


def gather(kind: type[T], modules: Iterable[str], group: str) -> list[T]:
    """Return the records of other packages first, so that theirs win. An entry point names one, or a module of some."""
    found: list[T] = []
    for entry in metadata.entry_points(group=group):
        try:
            found += _records(kind, entry.load())
        except Exception as error:
            faults[entry.value] = f"{type(error).__name__}: {error}"
    return found + [record for name in modules for record in _records(kind, import_module(name))]


def _records(kind: type[T], source: object) -> list[T]:
    values = [source] if isinstance(source, kind) else [value for name, value in vars(source).items() if name[0] != "_"]
    listed = (item for value in values for item in (value if type(value) is tuple else (value,)))
    if not (records := [item for item in listed if isinstance(item, kind)]):
        raise TypeError(f"it holds no {kind.__name__}")
    return records
