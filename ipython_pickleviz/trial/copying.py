"""Observe ``copy.deepcopy``, which asks the same hooks as a pickler."""

from __future__ import annotations

import copy
import threading
from typing import Any

from ipython_pickleviz.trial import reflect
from ipython_pickleviz.trial.visit import Visit


class CopyEngine:
    """Drives the real ``deepcopy``, whose helpers are made to recurse through an observer."""

    def unpickler(self, file: Any) -> Any:
        raise TypeError("a deep copy is never loaded")

    def dump(self, payload: object, visit: Visit) -> None:
        real, thread = copy.deepcopy, threading.get_ident()
        stack: list[list[Any]] = [[]]
        failed: set[int] = set()

        def observed(obj: Any, memo: Any = None, *rest: Any) -> Any:
            if threading.get_ident() != thread:
                return real(obj, memo, *rest)
            stack[-1].append(obj)
            if reflect.is_scalar(obj) or id(obj) in failed:
                return obj
            children: list[Any] = []
            if visit.parts.setdefault(id(obj), children) is children and not reflect.is_container(obj):
                visit.objects.append(obj)
                reducer = visit.adapted(type(obj))
                if not visit.enter_hook(obj) or (reducer is not None and reducer(obj) is not NotImplemented):
                    failed.add(id(obj))
                    return obj
            stack.append(children)
            try:
                return real(obj, memo, *rest)
            except BaseException as error:
                if isinstance(error, RecursionError) and len(stack) > 3:
                    raise
                visit.raised(obj, error)
                failed.add(id(obj))
                return obj
            finally:
                stack.pop()

        # Up to Python 3.12 the helpers hold `deepcopy` as a default argument; hooks look it up in the module.
        helpers = [item for item in vars(copy).values() if real in (getattr(item, "__defaults__", None) or ())]
        keyed = [item for item in vars(copy).values() if "deepcopy" in (getattr(item, "__kwdefaults__", None) or ())]

        def route(through: Any) -> None:
            copy.deepcopy = through
            for helper in helpers:
                helper.__defaults__ = (*helper.__defaults__[:-1], through)
            for helper in keyed:
                helper.__kwdefaults__["deepcopy"] = through

        route(observed)
        try:
            observed(payload)
        finally:
            route(real)
