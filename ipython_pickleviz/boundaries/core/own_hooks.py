"""Without fork, keep a trial from running the user's ``__getstate__`` or ``__reduce__`` on the real object.

Such a hook may read a file to its end, count, or empty a list, and the real call is about to run it too. Every pickler
asks the table of ``copyreg`` before it asks an object, so entries there can note what the hooks give the real pickler,
and give a trial the same. Neither the classes nor the objects are changed.
"""

from __future__ import annotations

import copyreg
import pickle
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ipython_pickleviz.boundaries.core.per_thread import PerThread
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.trial.job import PLACEHOLDER, Adapter, Reducer, Visit, with_iterators
from ipython_pickleviz.trial.picklers.copying import CopyEngine

_REDUCERS = frozenset({"__reduce__", "__reduce_ex__"})
_DUMP_HOOKS = _REDUCERS | {"__getstate__", "__getnewargs__", "__getnewargs_ex__"}
_NOT_RUN = "its own `{}` may change your data, so on this system the check does not call it"
_Handler = Callable[[Any, Reducer | None], Any]
"""Is given an object, and the reducer that the user has registered for its class, if any."""


class OwnHooks(Adapter):
    """For the trials of one call. A hook that has not been seen to run is left out, with all that it would return."""

    def __init__(self, *, may_load: bool = True) -> None:
        """``may_load`` allows the user's ``__setstate__`` to run, on a copy."""
        self._may_load = may_load
        self._results: dict[int, tuple[object, Any]] = {}
        """By ``id``: the object, and what its hook returned or raised."""
        self._awaited: set[int] = set()
        self._visit: Visit | None = None
        self.left_out = False
        """Whether a trial has left something to the real call."""

    @property
    def have_all_run(self) -> bool:
        return self._awaited <= self._results.keys()

    def noting(self) -> AbstractContextManager[None]:
        """For the real pickling, in which the hooks run as ever."""
        return _intercepted(self._run_and_note)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """For a trial that has this among its adapters."""
        try:
            with _intercepted(self._replay):
                yield
        finally:
            self._visit = None

    def _run_and_note(self, obj: Any, registered: Reducer | None) -> Any:
        try:
            with _handler.set_to(None):
                value = _reduce(obj, registered)
        except Exception as error:
            self._results.setdefault(id(obj), (obj, error))
            raise
        if type(value) is tuple:  # Its iterators of items can be read only once.
            value = tuple(list(it) if at in (3, 4) and isinstance(it, Iterator) else it for at, it in enumerate(value))
        self._results.setdefault(id(obj), (obj, value))
        return with_iterators(value) if type(value) is tuple else value

    def _replay(self, obj: Any, registered: Reducer | None) -> Any:
        if id(obj) in self._results:
            value = self._results[id(obj)][1]
            if reflect.is_a(value, Exception):
                raise value
            return with_iterators(value) if type(value) is tuple else value
        self._awaited.add(id(obj))
        if registered is not None or _has_own(type(obj), _REDUCERS):
            self._leave_out(obj, "__reduce__")
            return PLACEHOLDER
        self._leave_out(obj, "__getstate__")
        return copyreg.__newobj__, (type(obj),)  # type: ignore[attr-defined]  # The class is sent in any case.

    def _leave_out(self, obj: object, hook: str) -> None:
        self.left_out = True
        if (visit := self._visit) is not None:
            visit.skip(obj, _NOT_RUN.format(hook))
            visit.sink.chunks = None
            if visit.job.stage == "hash":
                visit.complete = False  # Its fingerprint would not be the real one.

    @contextmanager
    def active(self, visit: Visit) -> Iterator[None]:
        self._visit = visit
        yield

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        """``deepcopy`` asks for this hook before it looks at any table."""
        if not isinstance(visit.job.engine, CopyEngine) or not _has_own(cls, frozenset({"__deepcopy__"})):
            return None
        return lambda obj: self._leave_out(obj, "__deepcopy__")

    def inspect(self, visit: Visit) -> None:
        if self._may_load or visit.sink.chunks is None:
            return
        for cls in visit.classes().values():
            if _has_own(cls, frozenset({"__setstate__"})):
                self._leave_out(next(obj for obj in visit.objects if type(obj) is cls), "__setstate__")


def _reduce(obj: Any, registered: Reducer | None) -> Any:
    return obj.__reduce_ex__(pickle.DEFAULT_PROTOCOL) if registered is None else registered(obj)


def _has_own(cls: type, hooks: frozenset[str]) -> bool:
    return any(_defines(base, hooks) for base in reflect.mro(cls))


def _defines(cls: type, hooks: frozenset[str]) -> bool:
    """A class of the user's may hold a library's function, as an enum does, and the other way round."""
    members = reflect.class_dict(cls)
    for name in hooks:
        if name in members:
            is_function = type(members[name]) is types.FunctionType
            module = reflect.text(members[name].__module__) if is_function else reflect.class_module(cls)
            if origins.module_origin(module) in origins.USER_ORIGINS:
                return True
    return False


def _classes_with_own_hooks() -> list[type]:
    """All of them, since only running one hook shows which objects it hands over."""
    found: dict[int, type] = {}
    seen: set[int] = set()
    pending: list[tuple[type, bool]] = [(object, False)]
    while pending:
        cls, inherits = pending.pop()
        if cls is type or id(cls) in (found if inherits else seen):
            continue
        seen.add(id(cls))
        has_hook = inherits or _defines(cls, _DUMP_HOOKS)
        if has_hook:
            found[id(cls)] = cls
        subclasses: list[type] = type.__subclasses__(cls)
        pending += [(subclass, has_hook) for subclass in subclasses]
    return [cls for cls in found.values() if not type.__subclasscheck__(type, cls)]


class _Entry:
    """Stands in a table of reducers. Other threads, and picklers that have copied the table, get what they would."""

    def __init__(self, registered: Reducer | None) -> None:
        self.registered = registered

    def __call__(self, obj: Any) -> Any:
        return (_handler.value or _reduce)(obj, self.registered)


_handler: PerThread[_Handler | None] = PerThread(None)
_COPYREG: dict[type, Any] = copyreg.dispatch_table
_TABLES: tuple[dict[type, Any], ...] = (_COPYREG, ForkingPickler._extra_reducers)  # type: ignore[attr-defined]
_lock = threading.Lock()
_handlers: list[_Handler] = []


@contextmanager
def _intercepted(handler: _Handler) -> Iterator[None]:
    """In this thread, have picklers ask ``handler`` wherever they would run the user's code."""
    _handlers.append(handler)
    try:
        with _lock:
            _add_entries()
        with _handler.set_to(handler):
            yield
    finally:
        with _lock:
            _handlers.remove(handler)
            if not _handlers:
                _remove_entries()


def _add_entries() -> None:
    for table in _TABLES:
        for cls, registered in list(table.items()):
            if type(registered) is not _Entry and origins.is_users(registered):
                table[cls] = _Entry(registered)
    for cls in _classes_with_own_hooks():
        with suppress(TypeError):  # Its metaclass has made it unhashable.
            _COPYREG.setdefault(cls, _Entry(None))


def _remove_entries() -> None:
    for table in _TABLES:
        for cls, entry in list(table.items()):
            if type(entry) is _Entry and entry.registered is None:
                del table[cls]
            elif type(entry) is _Entry:
                table[cls] = entry.registered
