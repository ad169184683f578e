"""Observe a pickler that is written in Python: dill, and those built on it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ipython_pickleviz.trial import depth, nested, reflect
from ipython_pickleviz.trial.job import Reducer
from ipython_pickleviz.trial.visit import Sink, Visit


@dataclass(frozen=True)
class PureEngine:
    """Drives a subclass of ``pickle._Pickler``."""

    pickler: type[Any]
    loader: Callable[[Any], Any] = pickle.Unpickler
    options: Mapping[str, object] = field(default_factory=dict)
    stack: int = 0
    """How many frames are in use when the real pickler starts, if it is known."""

    def unpickler(self, file: Any) -> Any:
        return self.loader(file)

    def dump(self, payload: object, visit: Visit) -> None:
        try:
            with depth.like_the_real_call(self.stack):
                self._observed(payload, visit)
        except Exception as error:
            if not depth.is_overflow(error):
                raise
            message = reflect.error_text(error)
        else:
            _note_references(visit)
            return
        failed = {id(failure.obj) for failure in visit.failures}
        depth.explain(payload, visit, message, partial(self._expand, visit, failed), partial(self._overflows, visit))

    def _expand(self, visit: Visit, failed: set[int], obj: object) -> list[Any]:
        """Save one level of an object: the pickler says what it would go on to."""
        children: list[Any] = []
        if id(obj) in failed:
            return children
        pickler = self.pickler(Sink(keep=False), **self.options)
        save, pickler.save = pickler.save, lambda child, *_, **__: children.append(child)
        pickler._trace_depth = pickler._size_stack = None  # dill's `dump` would set these
        try:
            save(obj)
        except BaseException as error:
            visit.raised(obj, error)
        visit.parts[id(obj)] = children
        return children

    def _overflows(self, visit: Visit, obj: object) -> bool:
        """Whether the pickler would run out of stack on this object, once its other failures are mended."""
        probe = visit.aside()
        return depth.raises_recursion(lambda: self._observed(obj, probe), self.stack)

    def _observed(self, payload: object, visit: Visit) -> None:
        pickler = visit.pickler = self.pickler(visit.sink, **self.options)
        _observe(pickler, visit)
        pickler.dump(payload)


def _observe(pickler: Any, visit: Visit) -> None:
    """Give the pickler a ``save`` that records each step and carries on past failures."""
    real_save, real_reduce = pickler.save, pickler.save_reduce
    # What dill and datasets put in front of this takes most of their time, and concerns no number or string.
    save_scalar = vars(pickle._Pickler)["save"]
    parts, scalars, containers = visit.parts, reflect.SCALAR_IDS, reflect.CONTAINER_IDS
    adapted: dict[int, Reducer | None] = {}
    failed: set[int] = set()
    stack: list[list[Any]] = [[]]
    limit, deepest = sys.getrecursionlimit(), 0

    def save(obj: Any, save_persistent_id: bool = True) -> None:
        nonlocal deepest
        stack[-1].append(obj)
        kind = id(type(obj))
        if kind in scalars:
            save_scalar(pickler, obj, save_persistent_id)
            return
        key = id(obj)
        if key in failed:
            real_save(None)
            return
        children: list[Any] = []
        first = parts.setdefault(key, children) is children
        stack.append(children)
        if len(stack) > deepest:  # this frame must not count against the real pickler
            deepest = len(stack)
            sys.setrecursionlimit(limit + deepest)
        try:
            if kind in containers or not first:
                real_save(obj, save_persistent_id)
            elif not visit.enter_hook(obj):
                failed.add(key)
            elif (value := adapt(obj, kind)) is NotImplemented:
                real_save(obj, save_persistent_id)
            else:
                real_reduce(*value, obj=obj)
        except BaseException as error:
            if depth.is_overflow(error):
                raise
            if not nested.dig(obj, error, visit, None):
                visit.raised(obj, error)
            failed.add(key)
        finally:
            stack.pop()

    def adapt(obj: Any, kind: int) -> Any:
        visit.objects.append(obj)
        if kind not in adapted:
            adapted[kind] = visit.adapted(type(obj))
        reducer = adapted[kind]
        return NotImplemented if reducer is None else reducer(obj)

    pickler.save = save


def _note_references(visit: Visit) -> None:
    """An object that travels by name is one for which the pickler saved two strings and nothing else."""
    for obj in visit.objects:
        saved = visit.parts[id(obj)]
        if len(saved) == 2 and type(saved[0]) is str and type(saved[1]) is str and saved[0] in sys.modules:
            visit.named.append((obj, saved[0], saved[1]))
            visit.parts[id(obj)] = ()
