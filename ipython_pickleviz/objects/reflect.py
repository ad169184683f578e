"""Read objects without running their code: no ``repr``, property, ``__getattr__`` or ``__class__``."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping
from typing import Any

SCALARS = frozenset({type(None), bool, int, float, str, bytes, bytearray})
CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
"""With ``SCALARS``, the exact types that a pickler writes without asking the object."""

SCALAR_IDS = frozenset(map(id, SCALARS))
CONTAINER_IDS = frozenset(map(id, CONTAINERS))
MESSAGE_LENGTH = 300
NAME_LENGTH = 120

_TYPE = vars(type)
_NATIVE_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def mro(cls: type) -> tuple[type, ...]:
    return _TYPE["__mro__"].__get__(cls) or (cls,)


def class_dict(cls: type) -> Mapping[str, Any]:
    return _TYPE["__dict__"].__get__(cls)  # type: ignore[no-any-return]


def is_a(obj: object, *kinds: type) -> bool:
    """``isinstance`` by the real type."""
    for kind in kinds:  # noqa: SIM110 - a generator is slower, and this runs for every hook
        if type.__subclasscheck__(kind, type(obj)):
            return True
    return False


def is_scalar(obj: object) -> bool:
    return id(type(obj)) in SCALAR_IDS


def is_container(obj: object) -> bool:
    return id(type(obj)) in CONTAINER_IDS


def is_data(obj: object) -> bool:
    """Whether it is anything but a class, a function or a module."""
    return not is_a(obj, type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


def class_attribute(cls: type, name: str) -> Any:
    """The raw attribute as the class or a base defines it, or ``None``."""
    for base in mro(cls):
        if name in (attributes := class_dict(base)):
            return attributes[name]
    return None


def class_module(cls: type) -> str:
    try:
        return text(_TYPE["__module__"].__get__(cls))
    except AttributeError:
        return ""


def class_qualname(cls: type) -> str:
    return text(_TYPE["__qualname__"].__get__(cls))


def qualified(cls: type) -> str:
    """``module.Class``, or just ``Class`` for a builtin."""
    module, name = class_module(cls), class_qualname(cls)
    return name if module in ("builtins", "") else f"{module}.{name}"


def lineage(cls: type) -> tuple[str, ...]:
    """The qualified names of a class and its bases."""
    return tuple(map(qualified, mro(cls)))


def instance_dict(obj: object) -> dict[Any, Any]:
    """The object's own ``__dict__``; empty for a class, or where there is none."""
    for base in mro(type(obj)):
        field = class_dict(base).get("__dict__")
        if is_a(field, *_NATIVE_FIELDS):
            try:
                found = field.__get__(obj)  # type: ignore[union-attr]
            except (AttributeError, TypeError):
                continue
            return found if type(found) is dict else dict(dict.items(found)) if is_a(found, dict) else {}
    return {}


def namespace(obj: Any) -> Mapping[Any, Any]:
    """What ``vars`` would return for a class, a module or an instance."""
    return class_dict(obj) if is_a(obj, type) else instance_dict(obj)


def slots(obj: object) -> Iterator[tuple[str, object]]:
    """The filled slots and the plain fields of an extension type, such as a partial's ``func``."""
    for base in mro(type(obj)):
        for name, field in list(class_dict(base).items()):
            if type(field) is types.MemberDescriptorType and name not in ("__dict__", "__weakref__"):
                try:
                    yield name, field.__get__(obj)
                except (AttributeError, TypeError):
                    continue


def module_name(module: object) -> str:
    return text(instance_dict(module).get("__name__"))


def text(value: object) -> str:
    """The value if it is a string, else nothing."""
    return shorten(str.__str__(value), NAME_LENGTH) if is_a(value, str) else ""


def shorten(whole: str, length: int) -> str:
    short = whole if len(whole) <= length else whole[: length - 1] + "…"
    return short if short.isascii() else short.encode("utf-8", "replace").decode()


def error_text(error: BaseException) -> str:
    """The exception's class and the start of its message."""
    try:
        message = " ".join(str(error)[: 4 * MESSAGE_LENGTH].split())
    except Exception:
        message = ""
    name = class_qualname(type(error))
    return shorten(f"{name}: {message}" if message else name, MESSAGE_LENGTH)
