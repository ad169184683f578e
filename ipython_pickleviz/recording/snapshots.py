"""Digest the state that fetching reaches, so that two moments, two workers or two epochs can be compared."""

from __future__ import annotations

import _thread
import operator
import sys
import types
import zlib
from collections.abc import Collection, Mapping
from typing import Any

from ipython_pickleviz.objects import links, reflect
from ipython_pickleviz.recording.items import digest_of, is_instance_of, is_plain_tensor
from ipython_pickleviz.recording.randomness import generator_kind, global_generators, state_of
from ipython_pickleviz.recording.reach import CACHED_FUNCTION, SMALL_CONTAINER, Reach
from ipython_pickleviz.recording.record import Snapshot, State
from ipython_pickleviz.report.observations import Route

_LOCKS = (_thread.LockType, type(_thread.RLock()))


def snapshot(roots: Mapping[str, object], kept: list[object] | None = None) -> Snapshot:
    """Generators are added to ``kept``, so that a later one cannot get the same ``id()``."""
    reach, generators = Reach(roots), global_generators()
    states: dict[Route, State] = {(name,): _state_of(generator, ()) for name, generator in generators.items()}
    for route, reached in reach.found.items():
        if not any(reached.obj is generator for generator in generators.values()):
            states[route] = _state_of(reached.obj, reach.mentions)
            if kept is not None and states[route].kind == "generator":
                kept.append(reached.obj)
    return states


def _state_of(obj: Any, mentions: Collection[str]) -> State:
    if obj is None:
        return State("none")
    if (kind := generator_kind(obj)) is not None:
        return State("generator", zlib.crc32(state_of(obj)), identity=id(obj), generator=kind)
    if type(obj) in _LOCKS:
        return State("lock", int(repr(obj).startswith("<locked")))
    if type(obj) is CACHED_FUNCTION:
        return State("cache", length=obj.cache_info().currsize)
    if (length := links.length(obj)) is not None:
        return _container_state(obj, length, mentions)
    if reflect.class_attribute(type(obj), "__next__") is not None:
        is_builtin = reflect.class_module(type(obj)) == "builtins"
        return State("iterator", length=operator.length_hint(obj) if is_builtin else 0)
    if not _is_shared_memory(obj) and (digest := digest_of(obj)) is not None:
        return State("value", digest)
    return State("other", zlib.crc32(_name_of(obj).encode("utf-8", "replace")))


def _name_of(obj: Any) -> str:
    """It tells one transform from another. What each holds has states of its own."""
    if type(obj) is types.FunctionType:
        return f"{obj.__qualname__} {obj.__code__.co_firstlineno}"
    if type(obj) is types.BuiltinFunctionType:
        return obj.__name__
    return reflect.qualified(obj if reflect.is_a(obj, type) else type(obj))


def _container_state(container: Any, length: int, mentions: Collection[str]) -> State:
    entries = links.items(container, links.leading(SMALL_CONTAINER if length <= SMALL_CONTAINER else 1))
    if any(_is_handle(link.target) for link in entries):
        return State("handles", length=length)
    if any(type(link.step.key) is str and link.step.key in mentions for link in entries):
        return State("container", length=length)  # These are settings. Each that the code reads has its own state.
    digest = None if any(_is_shared_memory(link.target) for link in entries) else digest_of(container)
    return State("container", length if digest is None else digest, length)


def _is_handle(obj: object) -> bool:
    is_image = reflect.class_module(type(obj)).startswith("PIL.")
    return reflect.class_attribute(type(obj), "close") is not None and not is_image


def _is_shared_memory(obj: Any) -> bool:
    """Every process sees a change to it."""
    if is_instance_of(obj, "torch", "Tensor"):
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():
            if not is_plain_tensor(obj):
                return True  # It cannot be read cheaply, so no change to it is seen either.
            return bool(obj.is_shared() or not obj.untyped_storage().resizable())
    if not is_instance_of(obj, "numpy", "ndarray"):
        return False
    while is_instance_of(obj, "numpy", "ndarray") and obj.base is not None:
        obj = obj.base
    return not is_instance_of(obj, "numpy", "ndarray") and not reflect.is_scalar(obj)
