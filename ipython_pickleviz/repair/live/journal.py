"""Change live objects in a way that can be taken back."""

from __future__ import annotations

import copyreg
import gc
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing import reduction
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.repair.live.leftovers import remove_unused

_ABSENT = object()
_CACHED = type(cache(id))


class Journal:
    """The way back from each change. It keeps objects in tuples, where `repoint` leaves them alone."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []
        self._added: list[tuple[dict[str, Any], str, object]] = []
        """The globals that are new, each with its namespace and its value."""

    def on_undo(self, function: Callable[..., object], *arguments: object) -> None:
        self._steps.append(partial(function, *arguments))

    def undo(self) -> None:
        while self._steps:
            self._steps.pop()()
        while self._added:
            namespace = self._added[0][0]
            names = [name for home, name, ours in self._added if home is namespace and _is_ours(home, name, ours)]
            self._added = [entry for entry in self._added if entry[0] is not namespace]
            remove_unused(namespace, names)

    def set(self, owner: Any, name: str, value: object) -> None:
        """Set an attribute, whatever the owner's own ``__setattr__`` would do."""
        self.remember(owner, name)
        _assign(owner, name, value)

    def drop(self, owner: Any, name: str) -> None:
        self.set(owner, name, _ABSENT)

    def remember(self, owner: Any, name: str) -> None:
        """Note an attribute that is about to change."""
        managed = any(hasattr(vars(cls).get(name), "__set__") for cls in type(owner).__mro__)
        before = getattr(owner, name, _ABSENT) if managed else vars(owner).get(name, _ABSENT)
        self.on_undo(_assign, owner, name, before)

    def put(self, container: Any, key: object, value: object) -> None:
        """Replace an item, and give it back on undo unless it has been replaced since."""
        self.on_undo(_put_back, container, key, value, container[key])
        container[key] = value

    def repoint(self, old: object, new: object) -> None:
        """Give ``new`` to every variable, list, dict, closure and attribute that holds ``old``."""
        self.on_undo(_repoint, new, old)
        _repoint(old, new)

    @contextmanager
    def running(self, namespace: dict[str, Any]) -> Iterator[None]:
        """Note the globals that some statements bind, and the process-wide settings that a fix may make."""
        tables = [(table, dict(table)) for table in (namespace, vars(copyreg)["dispatch_table"])]
        path = list(sys.path)
        pickling = reduction.dump, vars(reduction.ForkingPickler)["dumps"]
        sharing = sys.modules.get("torch.multiprocessing")
        strategy = sharing and sharing.get_sharing_strategy()
        try:
            yield
        finally:
            for table, before in tables:
                for key, value in list(table.items()):
                    if table is namespace and key not in before:
                        self._added.append((namespace, key, value))
                    elif before.get(key, _ABSENT) is not value:
                        self.on_undo(_put_back, table, key, value, before.get(key, _ABSENT))
            for entry in set(sys.path) - set(path):
                self.on_undo(_leave_path, entry)
            if reduction.dump is not pickling[0]:
                self.on_undo(setattr, reduction, "dump", pickling[0])
                self.on_undo(setattr, reduction.ForkingPickler, "dumps", pickling[1])
            if sharing and strategy != sharing.get_sharing_strategy():
                self.on_undo(sharing.set_sharing_strategy, strategy)


def _assign(owner: object, name: str, value: object) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is not _ABSENT:
        base.__setattr__(owner, name, value)
    else:
        with suppress(AttributeError):
            base.__delattr__(owner, name)


def _leave_path(entry: str) -> None:
    sys.path[:] = [other for other in sys.path if other != entry]


def _put_back(container: Any, key: object, ours: object, before: object) -> None:
    if before is _ABSENT and _is_ours(container, key, ours):
        del container[key]
    with suppress(LookupError):
        if container[key] is ours:
            container[key] = before


def _is_ours(container: Any, key: object, ours: object) -> bool:
    """Running a repaired cell makes its definitions again, so a function or class of the same name is still ours."""
    if key not in container:
        return False
    now = container[key]
    is_definition = issubclass(type(now), (type, types.FunctionType, _CACHED)) and type(now) is type(ours)
    return now is ours or (is_definition and now.__qualname__ == getattr(ours, "__qualname__", ""))


def _repoint(old: object, new: object) -> None:
    address = id(old)  # a comprehension that used `old` would put it into a cell, which is a holder too
    for holder in gc.get_referrers(old):
        if isinstance(holder, dict):
            keys = [key for key, value in dict.items(holder) if id(value) == address]
            classes = (
                [cls for cls in gc.get_referrers(holder) if isinstance(cls, type)] if "__module__" in holder else []
            )
            for key in keys:
                type.__setattr__(classes[0], key, new) if classes else dict.__setitem__(holder, key, new)
        elif type(holder) is list:
            holder[:] = [new if id(item) == address else item for item in holder]
        elif type(holder) is types.CellType:
            holder.cell_contents = new
        elif type(holder).__module__ != "builtins":
            for name in [*(name for name, _ in reflect.slots(holder)), *reflect.instance_dict(holder)]:
                with suppress(AttributeError):
                    if object.__getattribute__(holder, name) is old:
                        object.__setattr__(holder, name, new)


def instances(owner: type | str) -> list[Any]:
    """Every live object of a class, or of all the classes that go by a name, ``module:name``."""
    everything = gc.get_objects()
    kinds = {id(type(obj)): type(obj) for obj in everything}

    def fits(base: type) -> bool:
        return base is owner or (type(owner) is str and f"{vars(base).get('__module__')}:{base.__qualname__}" == owner)

    wanted = {key for key, kind in kinds.items() if any(map(fits, type.__getattribute__(kind, "__mro__")))}
    return [obj for obj in everything if id(type(obj)) in wanted]
