"""multiprocessing: what a pickler may do only while a process is being started."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Adapter, Reducer, Visit


def start_method(context: Any = None, package: Any = multiprocessing) -> str:
    """The method in force, read in a way that does not fix the default."""
    if context is not None and (method := context.get_start_method(allow_none=True)):
        return str(method)
    if method := package.get_start_method(allow_none=True):
        return str(method)
    return str(package.context._default_context._default_context._name)


class Starting(Adapter):
    """Pretends that a process is being started, but passes no descriptor to one.

    With ``as_if`` the start method is only supposed, so locks are assumed to be made for that method too.
    """

    def __init__(self, *, as_if: bool) -> None:
        self._as_if = as_if

    @contextmanager
    def active(self, visit: Visit) -> Iterator[None]:
        context: Any = multiprocessing.context
        before = context.get_spawning_popen()
        context.set_spawning_popen(_Popen(visit))
        try:
            yield
        finally:
            context.set_spawning_popen(before)

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        names = reflect.lineage(cls)
        if sys.platform == "win32" and not _WINDOWS_HANDLES.isdisjoint(names):  # these would go to a real process
            return lambda obj: visit.stand_in(obj, 0, lambda: obj)
        if self._as_if and "multiprocessing.synchronize.SemLock" in names:
            return lambda lock: visit.stand_in(lock, 0, lambda: lock)
        if not _REFUSES_FORK_LOCKS and "multiprocessing.synchronize.SemLock" in names:
            return lambda lock: _unguarded(lock, visit)
        return None


def _unguarded(lock: object, visit: Visit) -> Any:
    """A lock of the fork context has no name, and travels as an address. A loaded copy would close the original."""
    if getattr(reflect.instance_dict(lock).get("_semlock"), "name", "") is not None:
        return NotImplemented
    reason = "a SemLock created in a fork context crashes the worker that uses it"
    visit.fail(lock, "raised", reason, stage="load", certain=False)
    return visit.stand_in(lock, 0, lambda: lock)


_REFUSES_FORK_LOCKS = sys.version_info >= (3, 11, 5)
_WINDOWS_HANDLES = frozenset(
    {"multiprocessing.synchronize.SemLock", "multiprocessing.connection._ConnectionBase", "socket.socket"}
)


class _Descriptor:
    def __init__(self, number: int) -> None:
        self.number = number

    def detach(self) -> int:
        return os.dup(self.number)


class _Popen:
    DupFd = _Descriptor

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def duplicate_for_child(self, descriptor: int) -> int:
        self._visit.descriptors += 1
        return descriptor
