"""Tell whether some work has changed what cannot be put back: arrays, rows, and the inside of libraries' objects."""

from __future__ import annotations

import pickle
import sys
import types
import zlib
from _io import _IOBase
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.state import array_digest
from ipython_pickleviz.recording.items import is_array, is_instance_of
from ipython_pickleviz.recording.randomness import generator_kind
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.report.observations import Route


class Contents:
    def __init__(self, reach: Reach) -> None:
        self._own = {id(it.obj) for it in reach.found.values() if not reflect.is_scalar(it.obj)}
        self._held = {route: _held_by(it.obj) for route, it in reach.found.items() if id(it.obj) in self._own}
        self._before = self._digests()

    def altered(self) -> list[str]:
        return [name_in(route) for route, digest in self._digests().items() if digest != self._before[route]]

    def _digests(self) -> dict[Route, int]:
        digests = {}
        for route, (held, is_whole) in self._held.items():
            pickler = _Digester(self._own - {id(held)} if is_whole else self._own)
            with suppress(RecursionError):
                pickler.dump(held)
            digests[route] = pickler.digest
        return digests


def _held_by(obj: Any) -> tuple[object, bool]:
    """The objects that it holds now or, for a library's, the whole of it."""
    if generator_kind(obj) or not reflect.is_data(obj) or reflect.is_a(obj, _IOBase):
        return (), False
    if reflect.is_a(obj, dict):
        return list(dict.values(obj)), False
    if base := next((base for base in (list, tuple, set, deque) if reflect.is_a(obj, base)), None):
        return list(base.__iter__(obj)), False
    return ((), False) if origins.is_users(obj) and not is_array(obj) else (obj, True)


class _Digester(pickle.Pickler):
    """It calls no hook of the user's, and leaves out the objects that have a digest of their own."""

    def __init__(self, apart: set[int]) -> None:
        super().__init__(types.SimpleNamespace(write=self._add), pickle.HIGHEST_PROTOCOL)
        self.digest, self._apart = 0, apart

    def _add(self, data: bytes) -> None:
        self.digest = zlib.crc32(data, self.digest)

    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        held: object = ()
        if id(obj) not in self._apart and reflect.is_data(obj):
            with suppress(Exception):
                held = _contents_of(obj)
        return tuple, (), held


def _contents_of(obj: Any) -> object:
    if is_instance_of(obj, "numpy", "ndarray") and not obj.flags.writeable:
        return ()
    if is_instance_of(obj, "numpy", "ndarray") and obj.dtype.hasobject:
        return obj.tolist()
    if is_array(obj):
        return array_digest(obj, most_bytes=sys.maxsize)
    if origins.is_users(obj):
        return reflect.instance_dict(obj), list(reflect.slots(obj)), _held_by(obj)[0]
    return [list(part) if isinstance(part, Iterator) else part for part in obj.__reduce_ex__(4)[1:]]
