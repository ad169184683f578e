"""Find the state that fetching can touch: what the dataset, the collate function and their globals reach.

It follows only the attributes that their code mentions, and stops at a fixed number of objects. A walk over every
row would be slow, and would make a forked worker copy the memory that it shares with the main process.
"""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz.objects import bytecode, links, origins, reflect
from ipython_pickleviz.objects.links import Link
from ipython_pickleviz.report.facts import Step
from ipython_pickleviz.report.observations import Route

MAX_OBJECTS, MAX_FUNCTIONS, SMALL_CONTAINER = 400, 200, 32
_ENTRY_POINTS = (
    *("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "__getattr__", "__enter__"),
    *("forward", "state_dict", "func", "args", "keywords", "__func__", "__self__", "__wrapped__"),
)
"""The methods that a loader calls, and the attributes through which partials and bound methods call others."""
_CLOSED = ("multiprocessing.", "multiprocess.", "logging.", "threading.", "_ctypes.", "mmap.", "tqdm.", "asyncio.")
"""Modules whose objects are shared between processes, or keep books that are no data."""
CACHED_FUNCTION = type(functools.cache(len))


@dataclass(frozen=True)
class Reached:
    route: Route
    obj: Any
    holder: Reached | None = None
    link: Link | None = None
    module: str = ""
    """For a global, the module that has it. Its holder is the object whose code reads it."""


class Reach:
    """With ``everything``, it also follows the attributes that no code mentions, and the private ones of libraries.

    ``also`` names further methods that will be called.
    """

    def __init__(self, roots: Mapping[str, object], *, everything: bool = False, also: tuple[str, ...] = ()) -> None:
        self.found: dict[Route, Reached] = {}
        self.mentions: set[str] = set()
        self.users_functions: list[types.FunctionType] = []
        self._everything = everything
        self._seen: set[int] = set()
        self._functions: set[int] = set()
        self._pending = deque(Reached((name,), obj) for name, obj in roots.items() if obj is not None)
        self._unmentioned: dict[str, list[Reached]] = {}
        self._unmentioned_methods: dict[str, list[tuple[object, Reached]]] = {}
        self._mention((*_ENTRY_POINTS, *also))
        while self._pending and len(self.found) < MAX_OBJECTS:
            self._visit(self._pending.popleft())
        self._pending.clear()

    def _mention(self, names: Any) -> None:
        for name in names:
            if name not in self.mentions:
                self.mentions.add(name)
                self._pending += self._unmentioned.pop(name, ())
                for method, owner in self._unmentioned_methods.pop(name, ()):
                    self._read(method, owner)

    def _offer(self, reached: Reached, name: str) -> None:
        if name in self.mentions or self._everything:
            self._pending.append(reached)
        else:
            self._unmentioned.setdefault(name, []).append(reached)

    def _visit(self, here: Reached) -> None:
        obj = here.obj
        is_shared_constant = reflect.is_scalar(obj) or (type(obj) is tuple and not obj)
        if here.route in self.found or (id(obj) in self._seen and not is_shared_constant):
            return
        self._seen.add(id(obj))
        is_code = reflect.is_a(obj, types.FunctionType, types.ModuleType, type)
        if here.module and is_code:  # What a global function reads belongs to the object that calls it.
            assert here.holder is not None
            self._open_code(obj, here.holder)
            return
        self.found[here.route] = here
        if is_code:
            self._open_code(obj, here)
        elif not reflect.is_scalar(obj) and not any(name.startswith(_CLOSED) for name in reflect.lineage(type(obj))):
            self._open_object(here)

    def _open_code(self, code: Any, owner: Reached) -> None:
        if type(code) is types.FunctionType:
            self._read(code, owner)
        elif reflect.is_a(code, type):
            if _is_users_class(code):
                self._open_class(code, owner)
                self._read(reflect.class_attribute(code, "__init__"), owner)
        elif origins.module_origin(module := reflect.module_name(code)) in origins.USER_ORIGINS:
            for name, value in list(reflect.instance_dict(code).items()):
                if not name.startswith("__"):
                    self._offer(_global(owner, module, name, value), name)

    def _open_object(self, here: Reached) -> None:
        obj = here.obj
        if type(obj) is CACHED_FUNCTION:
            self._read(reflect.instance_dict(obj).get("__wrapped__"), here)
            return
        is_open = _is_users_class(type(obj)) or self._everything
        is_small = (links.length(obj) or 0) <= SMALL_CONTAINER
        for link in links.links(obj, links.leading(SMALL_CONTAINER if is_small else 0)):
            below, name = Reached((*here.route, link.step.label), link.target, here, link), link.step.key
            if link.step.kind == "attribute" and type(name) is str:
                if is_open or not name.startswith("_") or name in (*_ENTRY_POINTS, "_modules"):
                    self._offer(below, name)
            elif link.step.kind == "item" and not _is_data(link.target):
                self._pending.append(below)
            elif link.step.kind == "item" and type(name) is str:
                self._offer(below, name)  # It is a setting, if the code asks for this very key.
        if not reflect.is_container(obj):
            self._open_class(type(obj), here)

    def _open_class(self, cls: type, owner: Reached) -> None:
        for base in reflect.mro(cls)[:-1]:
            is_users = _is_users_class(base)
            for name, member in list(reflect.class_dict(base).items()):
                if type(member) in (types.FunctionType, staticmethod, classmethod, property):
                    if name in self.mentions:
                        self._read(member, owner)
                    else:
                        self._unmentioned_methods.setdefault(name, []).append((member, owner))
                elif is_users and not name.startswith("__") and _is_class_data(member):
                    self._offer(_class_attribute(owner, base, name, member), name)

    def _read(self, function: Any, owner: Reached) -> None:
        """Note the names that a function mentions and, if it is the user's, the objects that it reaches."""
        if type(function) in (staticmethod, classmethod):
            function = function.__func__
        elif type(function) is property:
            function = function.fget
        if type(function) is not types.FunctionType or id(function) in self._functions:
            return
        is_users = origins.file_origin(function.__code__.co_filename) == "user"
        if not is_users and len(self._functions) >= MAX_FUNCTIONS:
            return
        self._functions.add(id(function))
        self._read(reflect.instance_dict(function).get("__wrapped__"), owner)
        if is_users and len(self.users_functions) < MAX_FUNCTIONS:
            self.users_functions.append(function)
            self._pending += _reached_by(function, owner)
        for code in bytecode.nested_codes(function.__code__):
            self._mention(code.co_names)
            if is_users:
                self._mention(constant for constant in code.co_consts if links.is_name(constant))


def _reached_by(function: types.FunctionType, owner: Reached) -> Iterator[Reached]:
    module = reflect.text(function.__globals__.get("__name__"))
    for link in links.links(function, links.leading(0)):
        if link.step.kind == "global":
            yield _global(owner, module, str(link.step.key), link.target)
        elif link.step.kind in ("closure", "default") and link.step.key != "__class__":
            own = link if function is owner.obj else link._replace(suffix=f".<{link.step.label}>", exact=False)
            yield Reached((*owner.route, link.step.label), link.target, owner, own)


def _global(owner: Reached, module: str, name: str, value: object) -> Reached:
    link = Link(Step("global", name, f"global {name}"), value, "")
    return Reached((*owner.route, link.step.label), value, owner, link, module or "__main__")


def _class_attribute(owner: Reached, cls: type, name: str, value: object) -> Reached:
    if reflect.is_a(owner.obj, cls):
        return Reached(
            (*owner.route, f".{name}"), value, owner, Link(Step("attribute", name, f".{name}"), value, f".{name}")
        )
    return _global(owner, reflect.class_module(cls), f"{reflect.class_qualname(cls)}.{name}", value)


def _is_class_data(member: object) -> bool:
    return type(member) is CACHED_FUNCTION or reflect.class_attribute(type(member), "__get__") is None


def _is_users_class(cls: type) -> bool:
    return origins.module_origin(reflect.class_module(cls)) in origins.USER_ORIGINS


def _is_data(value: object) -> bool:
    """Rows are digested with their container, and are not looked at one by one."""
    if type(value) in (tuple, list):
        return all(map(reflect.is_scalar, value[:SMALL_CONTAINER]))  # type: ignore[index]
    return reflect.is_scalar(value) or reflect.qualified(type(value)) in ("torch.Tensor", "numpy.ndarray")
