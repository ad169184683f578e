"""Observe a subclass of the C pickler, so that one pass at nearly its own speed finds every culprit."""

from __future__ import annotations

import copyreg
import operator
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.resizing import is_change
from ipython_pickleviz.trial.guards.limits import MAX_RESTARTS, MAX_YIELDED
from ipython_pickleviz.trial.job import PLACEHOLDER, Reducer, Visit, with_iterators
from ipython_pickleviz.trial.picklers import depth, nested
from ipython_pickleviz.trial.picklers.pure import PureEngine
from ipython_pickleviz.trial.picklers.resizing_hooks import ResizeWatcher
from ipython_pickleviz.trial.record import Sink

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__", "__getattr__")
_VALUE_TYPES = (
    "datetime.date",
    "datetime.datetime",
    "datetime.time",
    "datetime.timedelta",
    "decimal.Decimal",
    "types.SimpleNamespace",
)
"""These are common in records, and their ``__reduce__`` is C code that calls no hook."""


class _EndlessError(Exception):
    """A ``__reduce__`` iterator does not end."""


@dataclass(frozen=True)
class NativeEngine:
    """Drives ``pickle.Pickler`` or a subclass of it."""

    pickler: type[Any] = pickle.Pickler
    protocol: int = pickle.DEFAULT_PROTOCOL
    """The protocol that the real call uses."""
    stack: int = 0
    """How many frames are in use when the real pickler starts, if it is known."""

    def unpickler(self, file: Any) -> Any:
        return pickle.Unpickler(file)

    def dump(self, payload: object, visit: Visit) -> None:
        malformed: dict[int, str] = {}
        resizes: ResizeWatcher | None = None
        buffers = False
        for attempt in range(MAX_RESTARTS):
            if attempt:
                visit.reset()
            observer = _Observer(self, visit, malformed, resizes)
            if buffers:
                observer.watch_buffers()
            try:
                with depth.like_the_real_call(self.stack):
                    observer.pickler.dump(payload)
            except Exception as error:
                message = reflect.error_text(error)
                if not depth.is_overflow(error):
                    # The pickler itself raised, so it has rejected what the last hook returned.
                    if is_change(error):
                        resizes = resizes or ResizeWatcher(visit, error)
                    elif "PickleBuffer" in message and not buffers:
                        buffers = True
                    elif observer.last is None:
                        raise
                    elif isinstance(error, (pickle.PicklingError, TypeError)):
                        malformed[id(type(observer.last))] = message
                    else:
                        visit.fatal_hooks["dump", visit.hook_count] = "raised", message
                    continue
            else:
                if resizes is not None:
                    resizes.after_successful_dump()
                return
            finally:
                del observer.pickler.reducer_override  # This reference cycle would keep the payload alive.
            observer.start_walking()
            depth.explain_overflow(payload, visit, message, observer.expand, observer.overflows)
            return
        visit.complete = False
        if resizes is not None and not visit.isolated:
            resizes.report_resized()
        else:
            visit.skip(payload, f"objects made the pickling fail {MAX_RESTARTS} times, which is the limit", limit=True)


class _Observer:
    """Does for each object what the pickler would, but records a failure instead of raising it."""

    def __init__(
        self, engine: NativeEngine, visit: Visit, malformed: dict[int, str], resizes: ResizeWatcher | None
    ) -> None:
        self.engine, self.visit, self.malformed, self.resizes = engine, visit, malformed, resizes
        self.pickler = visit.pickler = self._pickler(visit.sink)
        self.inherited: Reducer | None = getattr(self.pickler, "reducer_override", None)
        self.table = getattr(self.pickler, "dispatch_table", copyreg.dispatch_table)
        self.plain_classes: set[type] = set()
        self.slotted_classes: set[type] = set()
        """Like the plain classes, these have no hooks to watch. But reading a slot may fail."""
        self.adapted: dict[int, Reducer | None] = {}
        self.last: object = None
        self.walking = False
        self._visited: set[int] = set()
        self.unfinished: int | None = None
        """The ``id`` of the object being reduced, whose record is incomplete if the stack overflows meanwhile."""
        self.pickler.reducer_override = self._override()

    def _pickler(self, sink: Sink) -> Any:
        cls: Any = self.engine.pickler
        if cls.__init__ is pickle.Pickler.__init__:
            return _with_attributes(cls)(sink, self.engine.protocol)
        return _with_attributes(cls)(sink)  # A subclass with its own `__init__` chooses its own protocol.

    def _override(self) -> Reducer:
        plain_classes, slotted_classes = self.plain_classes, self.slotted_classes
        protocol, reduce = self.engine.protocol, self.reduce
        parts, add_object = self.visit.parts, self.visit.objects.append

        def override(obj: Any) -> Any:  # This is the hot path, which runs once for every instance.
            try:
                if type(obj) in plain_classes:
                    add_object(obj)
                    return NotImplemented
                if type(obj) in slotted_classes:
                    value = parts[id(obj)] = obj.__reduce_ex__(protocol)
                    add_object(obj)
                    return value
            except Exception:  # `reduce` gets the same error, and records it.
                pass
            return reduce(obj)

        return override

    def watch_buffers(self) -> None:
        """Check each ``PickleBuffer`` in ``persistent_id``. That is slow, but no reducer is ever called for one."""
        # No cycle may hold a buffer: collecting one over a memoryview crashes CPython.
        visit, protocol, refused = weakref.proxy(self.visit), self.engine.protocol, set[int]()

        def persistent_id(obj: object) -> int | None:
            if type(obj) is pickle.PickleBuffer and id(obj) not in refused:
                try:
                    pickle.Pickler(Sink(keep=False), protocol).dump(obj)
                except Exception as error:
                    refused.add(id(obj))
                    visit.raised(obj, error)
            return 0 if id(obj) in refused else None

        self.pickler.persistent_id = persistent_id

    def reduce(self, obj: Any) -> Any:
        self.unfinished = id(obj)
        value = self._reduce_or_record_failure(obj)
        self.unfinished = None
        return value

    def _reduce_or_record_failure(self, obj: Any) -> Any:
        visit = self.visit
        visit.objects.append(obj)
        visit.parts[id(obj)] = ()
        if not visit.enter_hook(obj):
            return PLACEHOLDER
        if not reflect.is_a(obj, type, types.FunctionType):
            self.last = obj
        try:
            if error := self.malformed.get(id(type(obj))):
                visit.fail(obj, "raised", error)
                return PLACEHOLDER
            return self._reduce(obj) if self.resizes is None else self.resizes.call_reducer(self._reduce, obj)
        except _EndlessError:
            visit.fail(obj, "over-limit", f"its `__reduce__` was still yielding after {MAX_YIELDED:,} items")
        except BaseException as error:
            if depth.is_overflow(error) and not self.walking:
                raise  # The walk tries again on a shallow stack, which shows whether the object is at fault.
            if not nested.blame_contents(obj, error, visit, PureEngine, NativeEngine()):
                visit.raised(obj, error)
        finally:
            visit.clock.leave()
        return PLACEHOLDER

    def _reduce(self, obj: Any) -> Any:
        cls = type(obj)
        if is_first := id(cls) not in self.adapted:
            self.adapted[id(cls)] = self.visit.adapted(cls)
        value = NotImplemented
        for reducer in (self.adapted[id(cls)], self.inherited):
            if reducer is not None and value is NotImplemented:
                value = reducer(obj)
        if value is NotImplemented:
            builtin = cls is type or cls is types.FunctionType
            if not builtin and (registered := self.table.get(cls)) is not None:
                value = registered(obj)
            elif builtin or reflect.is_a(obj, type):
                return self._by_name(obj, NotImplemented)
            else:
                value = obj.__reduce_ex__(self.engine.protocol)
                if is_first and self.adapted[id(cls)] is None:
                    self._classify(cls)
        if isinstance(value, str):
            return self._by_name(obj, value)
        if not isinstance(value, tuple):
            return None if value is NotImplemented else value  # The pickler will reject it.
        return self._record(obj, value)

    def _classify(self, cls: type) -> None:
        """If the class has no hooks, let its later instances take the fast path."""
        plain = _is_plain(cls)
        if _is_value(cls) or (plain and copyreg._slotnames(cls)):  # type: ignore[attr-defined]
            self.slotted_classes.add(cls)
        elif plain:
            self.plain_classes.add(cls)
            self.visit.plain_classes.add(id(cls))

    def _record(self, obj: object, value: tuple[Any, ...]) -> tuple[Any, ...]:
        if type(value) is tuple and (len(value) <= 3 or (len(value) == 5 and value[3] is value[4] is None)):
            self.visit.parts[id(obj)] = value
            return value
        kept, passed = list(value), list(value)
        for position in (3, 4):  # the iterators of list items and dict items
            if len(value) > position and isinstance(value[position], Iterator):
                kept[position] = _drain(value[position], obj)
                passed[position] = iter(kept[position])
        self.visit.parts[id(obj)] = kept
        return tuple(passed)

    def _by_name(self, obj: Any, name: Any) -> Any:
        """Ask a second real pickler whether the name leads back to the object."""
        probe = _with_attributes(pickle.Pickler)(Sink(keep=False), self.engine.protocol)
        probe.reducer_override = lambda other: name if other is obj else NotImplemented
        probe.dump(obj)
        qualname = obj.__qualname__ if name is NotImplemented else name
        self.visit.named.append((obj, pickle.whichmodule(obj, qualname), qualname))  # type: ignore[attr-defined]
        return name

    def start_walking(self) -> None:
        """After a stack overflow, forget the half-reduced object, so that the walk reduces it again."""
        self.walking = True
        self._visited = set(map(id, self.visit.objects))
        if self.unfinished is not None:
            self.visit.parts.pop(self.unfinished, None)
            self._visited.discard(self.unfinished)

    def expand(self, obj: object) -> Any:
        """Return an object's parts, reducing it first if the pickler did not get that far."""
        if id(obj) not in self.visit.parts and id(obj) not in self._visited and not reflect.is_container(obj):
            self.reduce(obj)
        return self.visit.view(obj)

    def overflows(self, obj: object) -> bool:
        """Whether the real pickler runs out of stack on this object, given what its hooks have returned."""

        def replay(other: object) -> Any:
            value = list(self.visit.view(other))
            if len(value) < 2 or not callable(value[0]):
                return NotImplemented if other is tuple or id(other) in named else PLACEHOLDER
            return with_iterators(value)

        named = {id(entry[0]) for entry in self.visit.named}
        pickler = self._pickler(Sink(keep=False))
        pickler.reducer_override = replay
        return depth.raises_recursion(lambda: pickler.dump(obj), self.engine.stack)


@cache
def _with_attributes(base: type) -> Callable[..., Any]:
    """A subclass whose instances can be given a ``reducer_override`` of their own."""
    return type(base.__name__, (base,), {})


def _is_plain(cls: type) -> bool:
    """Whether reducing an instance runs no code of its own, and gives no iterator."""
    if any(type.__subclasscheck__(base, cls) for base in (list, dict)) or cls in weakref.ProxyTypes:
        return False
    native_lookup = type(reflect.class_attribute(cls, "__getattribute__")) is types.WrapperDescriptorType
    return native_lookup and all(reflect.class_attribute(cls, hook) is vars(object).get(hook) for hook in _HOOKS)


def _is_value(cls: type) -> bool:
    return (
        type(reflect.class_attribute(cls, "__reduce__")) is types.MethodDescriptorType
        and reflect.qualified(cls) in _VALUE_TYPES
    )


def _drain(items: Iterator[Any], owner: object) -> list[Any]:
    sized = next((base for base in (list, dict) if reflect.is_a(owner, base)), None)
    announced = sized.__len__(owner) if sized else operator.length_hint(items)  # type: ignore[arg-type]
    limit = min(announced + MAX_YIELDED, sys.maxsize - 1)
    taken: list[Any] = []
    while len(taken) <= limit:  # Take slices, so that the time limit can interrupt an iterator written in C.
        before = len(taken)
        taken.extend(islice(items, 65_536))
        if len(taken) - before < 65_536:
            return taken
    raise _EndlessError
