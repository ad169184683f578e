"""Note what some objects are like, to tell what fetching has changed and, without fork, to put that back."""

from __future__ import annotations

import operator
import os
import sys
from _io import _IOBase
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.sides import Terms
from ipython_pickleviz.proof.state import PICKLING_HOOKS, array_digest
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.recording.items import is_instance_of, is_plain_tensor
from ipython_pickleviz.recording.randomness import generator_kind
from ipython_pickleviz.recording.reach import CACHED_FUNCTION, SMALL_CONTAINER, Reach, Reached
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.report.observations import Route

_COPIED_BYTES = 64 << 20
_CONTAINERS: tuple[Any, ...] = (OrderedDict, dict, list, set, deque)


@dataclass
class _Kept:
    route: Route
    has_changed: Callable[[], bool]
    put_back: Callable[[], object]
    is_cursor: Callable[[], bool] = lambda: False
    """Whether the change is one by which an item depends on those before it, as opposed to a filled cache."""


class Noted:
    """Attributes, globals, the entries of containers, file positions and random states, as they are now."""

    def __init__(self, reach: Reach) -> None:
        self._kept: list[_Kept] = []
        self._seeks = "seek" in reach.mentions
        for route, generator in randomness.generators_in(reach).items():
            self._keep_generator(route, generator)
        for reached in reach.found.values():
            self._keep(reached)
        for namespace in {id(it.__globals__): it.__globals__ for it in reach.users_functions}.values():
            self._keep_entries((), namespace, dict)
        for cls in {id(type(it.obj)): type(it.obj) for it in reach.found.values() if origins.is_users(it.obj)}.values():
            self._keep_class(cls)

    def cursors(self) -> list[Route]:
        """The objects that have moved on: files, counters, lists that have shrunk, and generators."""
        return [kept.route for kept in self._kept if len(kept.route) > 1 and kept.is_cursor() and kept.has_changed()]

    def changes(self) -> list[Route]:
        """Those, and the containers that have grown."""
        return [kept.route for kept in self._kept if len(kept.route) > 1 and kept.has_changed()]

    def keep_arrays(self, reach: Reach) -> None:
        """Copy the small ones too. Code may shuffle one only where it has no workers, so that no worker shows it."""
        for route, reached in reach.found.items():
            array = reached.obj
            if is_instance_of(array, "numpy", "ndarray") and array.flags.writeable and array.nbytes <= _COPIED_BYTES:
                self._keep_array(route, array, array.copy())
            elif is_instance_of(array, "torch", "Tensor") and is_plain_tensor(array) and _is_small(array):
                self._keep_array(route, array.detach(), array.detach().clone())

    def _keep_array(self, route: Route, array: Any, before: Any) -> None:
        def has_changed() -> bool:
            is_of_objects = getattr(array.dtype, "hasobject", False)
            return is_of_objects or array_digest(array) != array_digest(before)

        self._kept.append(_Kept(route, has_changed, lambda: operator.setitem(array, ..., before)))

    def put_back(self) -> None:
        for kept in self._kept:
            if kept.has_changed():
                kept.put_back()

    def _keep(self, reached: Reached) -> None:
        obj, route = reached.obj, reached.route
        for file in _open_files(obj):
            self._keep_position(route, file)
        if reflect.is_scalar(obj):
            self._keep_counter(reached)
        elif type(obj) is CACHED_FUNCTION:
            if not obj.cache_info().currsize:
                self._kept.append(_Kept(route, lambda: bool(obj.cache_info().currsize), obj.cache_clear))
        elif reflect.is_data(obj) and not generator_kind(obj) and not reflect.is_a(obj, _IOBase):
            self._keep_object(route, obj)

    def _keep_object(self, route: Route, obj: Any) -> None:
        if base := _container_class(obj):
            self._keep_entries(route, obj, base)
            for entry in _values(obj) if base.__len__(obj) <= SMALL_CONTAINER else ():
                if type(entry) is list:  # Lists of numbers count as rows, and are not reached either.
                    self._keep_entries(route, entry, list)
        self._keep_entries((), reflect.instance_dict(obj), dict)
        if origins.is_users(obj):
            for name, value in reflect.slots(obj):
                self._keep_slot(obj, name, value)

    def _keep_slot(self, obj: object, name: str, value: object) -> None:
        def has_changed() -> bool:
            return dict(reflect.slots(obj)).get(name) is not value

        self._kept.append(_Kept((), has_changed, lambda: object.__setattr__(obj, name, value)))

    def _keep_class(self, cls: type) -> None:
        def put_back() -> None:
            for name in set(vars(cls)) - set(before):
                type.__delattr__(cls, name)
            for name, value in before.items():
                if vars(cls).get(name) is not value:
                    type.__setattr__(cls, name, value)

        before = dict(reflect.class_dict(cls))
        if origins.module_origin(reflect.class_module(cls)) in origins.USER_ORIGINS:
            self._kept.append(_Kept((), lambda: not _are_identical(before.values(), vars(cls).values()), put_back))

    def _keep_counter(self, reached: Reached) -> None:
        """Its holder puts it back. This only names it."""
        if type(reached.obj) not in (int, float) or reached.link is None or reached.holder is None:
            return
        name, holder = reached.link.step.key, sys.modules.get(reached.module) or reached.holder.obj

        def has_changed() -> bool:
            now = reflect.instance_dict(holder).get(name, reached.obj)
            return type(now) in (int, float) and now != reached.obj

        self._kept.append(_Kept(reached.route, has_changed, lambda: None, lambda: "pid" not in str(name)))

    def _keep_entries(self, route: Route, container: Any, base: Any) -> None:
        """It keeps a reference to each entry, and copies none."""
        is_dict = reflect.is_a(container, dict)
        entries, values = list(base.__iter__(container)), list(base.values(container) if is_dict else ())

        def has_same_entries() -> bool:
            return base.__len__(container) == len(entries) and all(map(operator.is_, base.__iter__(container), entries))

        def has_changed() -> bool:
            return not has_same_entries() or (is_dict and not _are_identical(base.values(container), values))

        def put_back() -> None:
            before = dict(zip(entries, values, strict=True)) if is_dict else entries
            if base is dict:  # It may be a module's namespace, which other threads read meanwhile.
                for key in dict.keys(container) - before:
                    dict.__delitem__(container, key)
            if not has_same_entries() or not is_dict:
                base.clear(container)
            (base.extend if base in (list, deque) else base.update)(container, before)

        self._kept.append(_Kept(route, has_changed, put_back, lambda: base.__len__(container) < len(entries)))

    def _keep_generator(self, route: Route, generator: object) -> None:
        state = randomness.state_of(generator)
        self._kept.append(
            _Kept(
                route,
                lambda: randomness.state_of(generator) != state,
                lambda: randomness.set_state(generator, state),
                lambda: True,
            )
        )

    def _keep_position(self, route: Route, file: Any) -> None:
        position, offset = _position(file), _offset(file)
        self._kept.append(
            _Kept(
                route,
                lambda: not file.closed and (_offset(file), _position(file)) != (offset, position),
                lambda: _seek_back(file, position, offset),
                lambda: not self._seeks,
            )
        )


def used_up_by_reading(reach: Reach) -> str:
    """Name an object that cannot be put back once it has been read, such as a generator or a pipe."""
    for route, reached in reach.found.items():
        obj = reached.obj
        is_iterator = reflect.class_attribute(type(obj), "__next__") is not None and not reflect.is_a(obj, _IOBase)
        if (is_iterator and not origins.is_users(obj)) or None in map(_position, _open_files(obj)):
            return name_in(route)
    return ""


def _container_class(obj: object) -> Any:
    return next((base for base in _CONTAINERS if reflect.is_a(obj, base)), None)


def _values(obj: Any) -> Iterator[Any]:
    base = _container_class(obj)
    return iter(dict.values(obj) if reflect.is_a(obj, dict) else base.__iter__(obj) if base else ())


def _open_files(obj: Any) -> list[Any]:
    """The object or its entries, if they are files that can be read. A long list's are not reached one by one."""
    candidates = _values(obj) if reflect.is_a(next(_values(obj), None), _IOBase) else [obj]
    return [file for file in candidates if reflect.is_a(file, _IOBase) and not file.closed and file.readable()]


def _is_small(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.element_size() <= _COPIED_BYTES)


def _seek_back(file: Any, position: int | None, offset: int | None) -> None:
    """A forked worker moves the descriptor alone. A buffer would serve a short seek without moving that back."""
    if position is not None:
        if offset is not None and reflect.class_module(type(file)) == "_io":
            file.seek(0, os.SEEK_END)
        file.seek(position)
    elif offset is not None:
        os.lseek(file.fileno(), offset, os.SEEK_SET)


def _position(file: Any) -> int | None:
    """``None`` for a pipe, and for a text file that is being iterated."""
    with suppress(OSError, ValueError):
        return int(file.tell()) if file.seekable() else None
    return None


def _offset(file: Any) -> int | None:
    with suppress(OSError, ValueError, AttributeError):
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)
    return None


def _are_identical(some: Any, others: Any) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others))


@contextmanager
def putting_back(roots: Mapping[str, object], terms: Terms, *, arrays: bool = False) -> Iterator[None]:
    """A throwaway copy needs nothing put back."""
    if terms.in_copy:
        yield
        return
    reach = Reach(roots, also=PICKLING_HOOKS)
    noted = Noted(reach)
    if arrays:
        noted.keep_arrays(reach)
    try:
        yield
    finally:
        noted.put_back()
