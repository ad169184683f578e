"""Describe live objects as plain facts."""

from __future__ import annotations

import io
import os
import sys
import types
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import islice
from typing import Any

from ipython_pickleviz.known.types import known
from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.links import Link, is_name, leading, length, links
from ipython_pickleviz.objects.resizing import lazy_iter
from ipython_pickleviz.report.facts import Definition, Details, Kind, Step, Thing, Traits
from ipython_pickleviz.trial.arguments import Argument

_MAX_NAMES = 200
_MAX_PATH = 4000
_MAX_STEPS, _LAST_STEPS = _MAX_PATH // 2, 20
_HISTORY = ("_", "__", "___", "In", "Out", "_oh", "_ih", "_dh")


def is_user_name(name: object) -> bool:
    """False for IPython's own variables, such as ``_`` and ``_12``."""
    return is_name(name) and name not in _HISTORY and not str(name).lstrip("_i").isdigit()


def kind_of(obj: object) -> Kind:
    if reflect.is_container(obj):
        return "container"
    kinds: tuple[tuple[type, Kind], ...] = (
        (type, "class"),
        (types.FunctionType, "function"),
        (types.MethodType, "method"),
        (types.ModuleType, "module"),
    )
    return next((kind for cls, kind in kinds if reflect.is_a(obj, cls)), "instance")


def follow(path: str, exact: bool, link: Link) -> tuple[str, bool]:
    """The expression for a link's target, given its owner's."""
    whole = link.prefix + path + link.suffix
    if len(whole) > _MAX_PATH:  # Python itself could not compile it
        return f"{whole[: _MAX_PATH // 2]}…{whole[-_MAX_PATH // 4 :]}", False
    return whole, exact and link.exact


def ellipsis_link(target: object) -> Link:
    """A link that stands for steps which are unknown or left out."""
    return Link(Step("state", None, "…"), target, ".<…>", exact=False)


class Describer:
    """Describes live objects as `Thing` records, caching what the instances of one class share."""

    def __init__(self, namespace: Mapping[str, object]) -> None:
        self._variables: dict[int, list[str]] = {}
        for name, value in list(namespace.items()):
            if is_user_name(name):
                self._variables.setdefault(id(value), []).append(name)
        self._classes: dict[int, tuple[tuple[str, ...], Definition]] = {}

    def chain(self, argument: Argument, steps: Sequence[Link]) -> tuple[Thing, ...]:
        path, exact = argument.path, argument.exact
        things = [self.thing(shown(argument), Step("root", argument.name, argument.name), path, exact)]
        if len(steps) > _MAX_STEPS:  # Such a path is too long to be exact, so its middle is left out.
            gap = ellipsis_link(steps[-_LAST_STEPS - 1].target)
            steps = [*steps[: _MAX_STEPS - _LAST_STEPS], gap, *steps[-_LAST_STEPS:]]
        for link in steps:
            path, exact = follow(path, exact, link)
            things.append(self.thing(link.target, link.step, path, exact))
        return tuple(things)

    def thing(self, obj: Any, step: Step, path: str, exact: bool) -> Thing:
        kind = kind_of(obj)
        cls = obj if kind == "class" else type(obj)
        if id(cls) not in self._classes:
            self._classes[id(cls)] = reflect.lineage(cls), origins.definition_of(cls)
        bases, definition = self._classes[id(cls)]
        if kind in ("function", "method", "module"):
            definition = origins.definition_of(obj)
        variables = tuple(self._variables.get(id(obj), ()))
        name = reflect.qualified(type(obj))
        return Thing(step, path, exact, id(obj), kind, name, bases, definition, variables, _traits(obj, kind))


def shown(argument: Argument) -> object:
    """The object at which an argument's paths start."""
    return argument.value if argument.shown is None else argument.shown


def with_name_lookup(details: Details, obj: object, definition: Definition) -> Details:
    """Add to the details what is now bound to the name by which a class or function would be pickled."""
    holder: Any = sys.modules.get(definition.module)
    file = definition.place.file if definition.place else ""
    if holder is None and os.path.basename(file) == f"{definition.module}.py" and not os.path.exists(file):
        return replace(details, bound_to="", file_gone=True)
    for name in definition.qualname.split("."):
        attributes = reflect.namespace(holder)
        if name not in attributes:
            return replace(details, bound_to="")
        holder = attributes[name]
    namesake = kind_of(holder) == kind_of(obj) and origins.definition_of(holder).qualname == definition.qualname
    wrapped = any(link.target is obj and link.step.kind != "class" for link in links(holder, leading(20)))
    return replace(details, bound_to=reflect.qualified(type(holder)), same_name=namesake, wrapped=wrapped)


def _traits(obj: Any, kind: Kind) -> Traits:
    if kind == "function":
        return _function_traits(obj)
    if kind == "method" and type(obj.__func__) is types.FunctionType:
        uses = bytecode.own_attributes(obj.__func__, type(obj.__self__))
        return replace(_function_traits(obj.__func__), self_uses=uses)
    traits = replace(file_traits(obj), length=length(obj))
    if kind == "instance":
        traits = _with_instance_traits(traits, obj)
    if type(obj) is types.GeneratorType:
        frame = obj.gi_frame
        started = frame is None or (obj.gi_suspended if sys.version_info >= (3, 11) else frame.f_lasti >= 0)
        traits = replace(traits, generator_function=obj.gi_code.co_name, started=started)
    return traits


def _with_instance_traits(traits: Traits, obj: object) -> Traits:
    def defines(method: str) -> bool:
        return reflect.class_attribute(type(obj), method) is not None

    names = [*reflect.instance_dict(obj), *(name for name, _ in reflect.slots(obj))]
    is_proxy = reflect.is_a(obj, *weakref.ProxyTypes)  # a proxy has every special method, whatever it stands for
    stored = [] if defines("__setstate__") else list(reflect.instance_dict(obj).items())[:_MAX_NAMES]
    traits = replace(
        traits,
        iterator=defines("__next__") and not is_proxy,
        has_position=defines("tell") and defines("seek"),
        has_dict=defines("__dict__"),
        has_slots=any(map(_declares_slots, reflect.mro(type(obj)))),
        built_on=reflect.qualified(next(filter(_is_compiled, reflect.mro(type(obj))), object)),
        attributes=tuple(filter(is_name, names[:_MAX_NAMES])),
        plain=tuple(name for name, value in stored if is_name(name) and name[0] != "_" and _is_plain(value)),
        has_setstate=defines("__setstate__"),
        forwards=defines("__getattr__"),
        state_by_getattr=defines("__getattr__") and not defines("__getstate__"),
    )
    of_type = known(reflect.lineage(type(obj))).traits(obj)
    return replace(traits, **{field.name: of_type[field.name] for field in fields(Traits) if field.name in of_type})


def _declares_slots(cls: type) -> bool:
    members = reflect.class_dict(cls)
    return "__slots__" in members and types.MemberDescriptorType in map(type, members.values())


def _is_compiled(cls: type) -> bool:
    """Whether compiled code makes its instances, which may then hold more than their attributes."""
    return type(reflect.class_dict(cls).get("__new__")) is types.BuiltinFunctionType


def _is_plain(value: Any, depth: int = 2) -> bool:
    if type(value) in (list, tuple, set, dict) and depth:
        members = list(islice(lazy_iter(dict.items if type(value) is dict else iter, value), 50))
        inner_depth = depth if type(value) is dict else depth - 1  # A dict's members are (key, value) tuples.
        return all(_is_plain(item, inner_depth) for item in members)
    return reflect.is_scalar(value)


def _function_traits(function: types.FunctionType) -> Traits:
    code = function.__code__
    return Traits(
        freevars=code.co_freevars,
        globals=tuple(name for name in bytecode.global_names(code) if name in function.__globals__),
        code_name=code.co_name,
        code_module=reflect.text(function.__globals__.get("__name__")),
    )


def raw_file(obj: Any) -> io.FileIO | None:
    """The file under one of Python's own file objects."""
    with suppress(ValueError):  # detached
        if type(obj) is io.TextIOWrapper:
            obj = obj.buffer
        if type(obj) in (io.BufferedReader, io.BufferedWriter, io.BufferedRandom):
            obj = obj.raw
    return obj if type(obj) is io.FileIO else None


def file_traits(obj: Any) -> Traits:
    if reflect.class_module(type(obj)) != "_io" or (raw := raw_file(obj)) is None:
        return Traits()
    mode, seekable = reflect.text(reflect.instance_dict(obj).get("mode")) or raw.mode, not raw.closed and raw.seekable()
    offset = raw.tell() if seekable else 0
    return Traits(mode=mode, closed=raw.closed, seekable=seekable, started=offset > 0, offset=offset)
