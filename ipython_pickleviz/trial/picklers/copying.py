"""Observe ``copy.deepcopy``, which asks the same hooks as a pickler."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.picklers import depth


@dataclass(frozen=True)
class CopyEngine:
    """Drives the real ``deepcopy``, whose helpers are made to recurse through an observer."""

    stack: int = 0
    """How many frames are in use when the real copy starts, if it is known."""

    def unpickler(self, file: Any) -> Any:
        raise TypeError("a deep copy is never loaded")

    def dump(self, payload: object, visit: Visit) -> None:
        depth.dump_in_python(payload, visit, self.stack, _observed_copy, _one_level)


def _observed_copy(payload: object, visit: Visit) -> None:
    real, thread = copy.deepcopy, threading.get_ident()
    stack: list[list[Any]] = [[]]
    failed: set[int] = set()
    discount = depth.frame_discounter()

    def observed(obj: Any, memo: Any = None, *rest: Any) -> Any:
        if threading.get_ident() != thread:
            return real(obj, memo, *rest)
        stack[-1].append(obj)
        if reflect.is_scalar(obj) or id(obj) in failed:
            return obj
        children: list[Any] = []
        if visit.parts.setdefault(id(obj), children) is children and not reflect.is_container(obj):
            visit.objects.append(obj)
            if not visit.enter_hook(obj) or _is_bulk(obj, visit):
                failed.add(id(obj))
                return obj
        stack.append(children)
        try:
            discount(len(stack))
            return real(obj, memo, *rest)
        except BaseException as error:
            if depth.is_overflow(error):
                raise
            visit.raised(obj, error)
            failed.add(id(obj))
            return obj
        finally:
            stack.pop()

    _with_deepcopy_replaced(observed, lambda: observed(payload))


def _is_bulk(obj: object, visit: Visit) -> bool:
    reducer = visit.adapted(type(obj))
    return reducer is not None and reducer(obj) is not NotImplemented


def _one_level(obj: object, visit: Visit, children: list[Any]) -> None:
    real, thread = copy.deepcopy, threading.get_ident()

    def collect(child: Any, *rest: Any) -> Any:
        if threading.get_ident() != thread:
            return real(child, *rest)
        children.append(child)
        return child

    if not _is_bulk(obj, visit):
        _with_deepcopy_replaced(collect, lambda: real(obj))


def _with_deepcopy_replaced(substitute: Callable[..., Any], work: Callable[[], object]) -> None:
    """Call ``work`` while ``substitute`` replaces ``copy.deepcopy``."""
    real = copy.deepcopy
    # Up to Python 3.12 the helpers hold `deepcopy` as a default argument; hooks look it up in the module.
    helpers = [item for item in vars(copy).values() if real in (getattr(item, "__defaults__", None) or ())]
    keyed = [item for item in vars(copy).values() if "deepcopy" in (getattr(item, "__kwdefaults__", None) or ())]

    def install(function: Any) -> None:
        copy.deepcopy = function
        for helper in helpers:
            helper.__defaults__ = (*helper.__defaults__[:-1], function)
        for helper in keyed:
            helper.__kwdefaults__["deepcopy"] = function

    install(substitute)
    try:
        work()
    finally:
        install(real)
