"""Observe a pickler that is written in Python: dill, and those built on it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Reducer, Visit
from ipython_pickleviz.trial.picklers import depth, nested
from ipython_pickleviz.trial.record import Sink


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
        if depth.dump_in_python(payload, visit, self.stack, self._observed, self._one_level):
            _note_references(visit)

    def _one_level(self, obj: object, _: Visit, children: list[Any]) -> None:
        pickler = self.pickler(Sink(keep=False), **self.options)
        save, pickler.save = pickler.save, lambda child, *_, **__: children.append(child)
        pickler._trace_depth = pickler._size_stack = None  # dill's `dump` would set these
        save(obj)

    def _observed(self, payload: object, visit: Visit) -> None:
        pickler = visit.pickler = self.pickler(visit.sink, **self.options)
        _observe(pickler, visit)
        try:
            pickler.dump(payload)
        finally:
            del pickler.save  # This reference cycle would keep the payload alive.


def _observe(pickler: Any, visit: Visit) -> None:
    """Give the pickler a ``save`` that records each step and carries on past failures."""
    real_save, real_reduce = pickler.save, pickler.save_reduce
    # dill and datasets wrap `save` in slow checks that do not concern scalars, so scalars bypass them.
    save_scalar = vars(pickle._Pickler)["save"]
    parts, scalars, containers = visit.parts, reflect.SCALAR_IDS, reflect.CONTAINER_IDS
    adapted: dict[int, Reducer | None] = {}
    failed: set[int] = set()
    stack: list[list[Any]] = [[]]
    discount = depth.frame_discounter()

    def save(obj: Any, save_persistent_id: bool = True) -> None:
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
        discount(len(stack))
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
            if not nested.blame_contents(obj, error, visit, PureEngine, None):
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
    """Record the objects pickled by reference: those for which only a module and a name were saved."""
    for obj in visit.objects:
        saved = visit.parts[id(obj)]
        if len(saved) == 2 and type(saved[0]) is str and type(saved[1]) is str and saved[0] in sys.modules:
            visit.named.append((obj, saved[0], saved[1]))
            visit.parts[id(obj)] = ()
