"""The user's functions that a worker may run, and the globals and class attributes that those read."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.links import Link, leading, links
from ipython_pickleviz.report.facts import Step

_MAX_OBJECTS = 3000
_PARENT_ONLY = frozenset(
    {"__init__", "__post_init__", "__getstate__", "__reduce__", "__reduce_ex__", "__repr__", "__str__", "__len__"}
)
_CALLED_BY_LIBRARIES = frozenset({"forward", "run", "apply", "transform", "state_dict", "load_state_dict"})
_WRAPPERS = (staticmethod, classmethod, property)
Way = tuple[Link, ...]


class Read(NamedTuple):
    module: str
    name: str
    """Dotted, for an attribute of a class."""
    start: object
    """The class or function that is sent."""
    way: Way

    @property
    def value(self) -> object:
        return self.way[-1].target

    @property
    def is_enum_member(self) -> bool:
        """Whether this names a member of an enum, such as ``Split.TRAIN``, which nobody can assign."""
        holder = self.way[-2].target if len(self.way) > 1 else self.start
        return reflect.is_a(self.value, enum.Enum) and type(self.value) is holder


class WorkerCode:
    """Collects the functions reachable from what is sent. A method counts if it is special, or if they name it."""

    def __init__(self, sent: list[object]) -> None:
        self.functions: list[tuple[object, Way, types.FunctionType]] = []
        self.mentioned: set[str] = set()
        self.imported: dict[str, None] = {}
        """The user's modules that the functions import as they run."""
        self._holders: list[tuple[object, Way, object]] = []
        self._seen: set[int] = set()
        pending: list[tuple[object, Way, object]] = [(obj, (), obj) for obj in sent]
        while pending and len(self._seen) < _MAX_OBJECTS:
            for start, way, obj in pending:
                if id(obj) not in self._seen and len(self._seen) < _MAX_OBJECTS and not reflect.is_scalar(obj):
                    self._seen.add(id(obj))
                    pending += [(start, (*way, link), link.target) for link in self._references(start, way, obj)]
            members = ((start, (*way, link), link.target) for start, way, link in self._members(code=True))
            pending = [item for item in members if id(item[2]) not in self._seen and not reflect.is_scalar(item[2])]

    def _references(self, start: object, way: Way, obj: Any) -> Iterator[Link]:
        if reflect.is_a(obj, type, types.ModuleType):
            if origins.is_users(obj):
                self._holders.append((start, way, obj))
                yield from (link for link in links(obj, leading(0)) if link.step.kind == "class")
        elif type(obj) is types.FunctionType and origins.is_users(obj):
            self.functions.append((start, way, obj))
            self.mentioned |= {name for code in bytecode.nested_codes(obj.__code__) for name in code.co_names}
            yield from links(obj, leading(0))
            for name in bytecode.imported_names(obj.__code__):
                if name in sys.modules and origins.module_origin(name) == "user":
                    self.imported[name] = None
                    yield Link(Step("global", name, f"import {name}"), sys.modules[name], f".<{name}>", exact=False)
        elif type(obj) is types.FunctionType or reflect.class_module(type(obj)) == "functools":
            yield from (link for link in links(obj, leading(0)) if link.step.kind == "attribute")
        elif (
            reflect.is_container(obj) or reflect.is_a(obj, dict, types.MethodType, *_WRAPPERS) or origins.is_users(obj)
        ):
            yield from links(obj, leading(30))

    def _members(self, *, code: bool) -> Iterator[tuple[object, Way, Link]]:
        """Yield the members of the user's classes and modules that the code may use. A class it names may be called."""
        for start, way, holder in list(self._holders):
            is_named = bool(way) and way[-1].step.kind != "class"
            for link in links(holder, leading(0)):
                name = str(link.step.key)
                special = name.startswith("__") and (is_named or name not in _PARENT_ONLY)
                called = reflect.is_a(holder, type) and (special or name in _CALLED_BY_LIBRARIES)
                mentioned = name in self.mentioned and not name.startswith("__")
                if link.step.kind == "attribute" and ((code and called) or mentioned):
                    yield start, way, link

    def reads(self) -> Iterator[Read]:
        for start, way, function in self.functions:
            module = reflect.text(function.__globals__.get("__name__"))
            for link in links(function, leading(0)):
                if link.step.kind == "global" and not str(link.step.key).startswith("__"):
                    yield Read(module, str(link.step.key), start, (*way, link))
                elif link.step.kind == "default" and not reflect.is_scalar(link.target):
                    names = [name for name, value in list(function.__globals__.items()) if value is link.target]
                    yield from (Read(module, name, start, (*way, link)) for name in names[:1])
        for start, way, link in self._members(code=False):
            holder = way[-1].target if way else start
            where = origins.definition_of(holder)
            prefix = f"{where.qualname}." if reflect.is_a(holder, type) else ""
            is_imported = not prefix or _has_its_name(where.module, where.qualname)
            if is_imported and reflect.class_attribute(type(link.target), "__get__") is None:
                yield Read(where.module, f"{prefix}{link.step.key}", start, (*way, link))


def _has_its_name(module: str, qualname: str) -> bool:
    """False for a class that a function has made. That can only travel by value, with its attributes."""
    namespace = reflect.instance_dict(sys.modules.get(module))
    return "<locals>" not in qualname and qualname.partition(".")[0] in namespace
