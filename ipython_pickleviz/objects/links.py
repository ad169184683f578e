"""The ways in which a live object holds others, each with the Python expression that follows it."""

from __future__ import annotations

import keyword
import math
import types
import unicodedata
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, count, islice
from typing import Any, NamedTuple, Protocol

from ipython_pickleviz.objects import bytecode, reflect
from ipython_pickleviz.objects.resizing import lazy_iter
from ipython_pickleviz.report.facts import Step, StepKind

KEY_LENGTH = 40
_PLAIN_LOOKUPS = ("datasets.dataset_dict.DatasetDict",)
"""These have a ``__getitem__`` of their own, which looks a string up as any dict does."""
Chooser = Callable[[Iterable[Any], int], Iterable[int]]
"""Given a container's entries and their number, the positions that are of interest, in order."""


class Link(NamedTuple):
    """One step to ``target``. Its expression is ``prefix + owner + suffix``."""

    step: Step
    target: Any
    suffix: str
    prefix: str = ""
    exact: bool = True
    position: int = 0
    """Among the entries of a container."""


def among(wanted: Container[int]) -> Chooser:
    """Choose the entries with these identities."""
    return lambda entries, _: compress(count(), map(wanted.__contains__, map(id, entries)))


def placed(positions: Iterable[int]) -> Chooser:
    """Choose these positions, but for those that another thread has since cut off."""
    return lambda _, length: sorted(position for position in positions if position < length)


def leading(most: int) -> Chooser:
    return lambda _, length: range(min(most, length))


class Forwarder(Protocol):
    """Knows a library's classes."""

    def forwarded(self, cls: type) -> tuple[str, ...]:
        """Attributes of ``cls`` that hold dicts whose entries read as attributes of the object itself."""


def links(obj: Any, choose: Chooser, adapters: Sequence[Forwarder] = ()) -> Iterator[Link]:
    """The chosen items of a container, and all that an object holds in other ways."""
    if reflect.is_scalar(obj):
        return
    yield from items(obj, choose)
    if reflect.is_container(obj):
        return
    if type(obj) is types.FunctionType:
        yield from _of_function(obj)
    elif type(obj) is types.CellType:
        with suppress(ValueError):
            yield Link(Step("attribute", "cell_contents", ".cell_contents"), obj.cell_contents, ".cell_contents")
    elif type(obj) is types.BuiltinMethodType:
        yield Link(Step("attribute", "__self__", ".__self__"), obj.__self__, ".__self__")
    elif reflect.is_a(obj, type):
        yield from _of_class(obj)
    else:
        yield from (_attribute(obj, name, value, slot=True) for name, value in reflect.slots(obj))
    yield from _attributes(obj, adapters)
    if not reflect.is_a(obj, type, types.FunctionType):
        yield Link(Step("class", None, "class"), type(obj), ")", "type(")


def length(obj: Any) -> int | None:
    """How many items a builtin container, or an instance of a subclass, holds."""
    base = container_base(obj)
    return None if base is None else int(base.__len__(obj))


def container_base(obj: object) -> Any:
    """The builtin container class that the object is an instance of, or ``None``."""
    return next((base for base in (list, tuple, dict, set, frozenset, deque) if reflect.is_a(obj, base)), None)


def _at(entries: Iterable[Any], positions: Iterable[int]) -> Iterator[tuple[int, Any]]:
    remaining, passed = iter(entries), 0
    for position in list(positions):
        for entry in islice(remaining, position - passed, position - passed + 1):
            yield position, entry
        passed = position + 1


def items(obj: Any, choose: Chooser) -> list[Link]:
    """The chosen entries of a builtin container, or of an instance of a subclass."""
    base = container_base(obj)
    if base is None:
        return []
    with suppress(RuntimeError, IndexError):  # another thread has resized it, so a copy is read
        if base is dict:
            return list(_of_dict(obj, dict.keys(obj), dict.values(obj), choose))
        return list(_of_collection(obj, base, obj, choose))
    if base is dict:
        flat = list(chain.from_iterable(lazy_iter(dict.items, obj)))
        return list(_of_dict(obj, flat[::2], flat[1::2], choose))
    return list(_of_collection(obj, base, list(lazy_iter(base.__iter__, obj)), choose))


def _of_collection(obj: object, base: type, entries: object, choose: Chooser) -> Iterator[Link]:
    reader: Any = base if entries is obj else list
    size = reader.__len__(entries)
    positions = choose(reader.__iter__(entries), size)
    if base is set or base is frozenset:
        for position, member in _at(reader.__iter__(entries), positions):
            yield Link(Step("member", None, "{…}", repeated=True), member, "{…}", exact=False, position=position)
        return
    fields = reflect.class_attribute(type(obj), "_fields") if base is tuple else None
    for position in list(positions):
        item = reader.__getitem__(entries, position)
        if type(fields) is tuple and len(fields) == size and is_name(name := fields[position]):
            yield Link(Step("attribute", name, f".{name}"), item, f".{name}", position=position)
        else:
            yield _subscript(obj, base, position, str(position), item, repeated=True)._replace(position=position)


def _subscript(obj: object, base: type, key: Any, literal: str, item: object, *, repeated: bool) -> Link:
    step = Step("item", key if type(key) in (str, int) else None, f"[{literal}]", repeated)
    is_builtin = reflect.class_attribute(type(obj), "__getitem__") is vars(base)["__getitem__"]
    if is_builtin or (type(key) is str and reflect.qualified(type(obj)) in _PLAIN_LOOKUPS):
        return Link(step, item, f"[{literal}]")
    return Link(step, item, f", {literal})", f"{base.__name__}.__getitem__(")


def _of_dict(obj: object, keys: Collection[Any], values: Collection[Any], choose: Chooser) -> Iterator[Link]:
    size = len(keys)
    alike = size > 1 and (size > 100 or len(set(map(id, map(type, values)))) == 1)
    exact = type(obj) is dict
    for position, (key, value) in _at(zip(keys, values, strict=False), choose(values, size)):
        if (literal := _literal(key)) is not None:
            yield _subscript(obj, dict, key, literal, value, repeated=alike)._replace(position=position)
            continue
        shown = repr(reflect.shorten(key, KEY_LENGTH)) if type(key) is str else f"<{_short_type(key)}>"
        prefix, suffix = ("list(", ".values())") if exact else ("list(dict.values(", "))")
        yield Link(Step("item", None, f"[{shown}]", alike), value, f"{suffix}[{position}]", prefix, position=position)
    if not reflect.SCALAR_IDS.issuperset(map(id, map(type, islice(keys, 100_000)))) or size > 100_000:
        for position, key in _at(keys, choose(keys, size)):
            if not reflect.is_scalar(key):
                prefix, suffix = ("list(", ")") if exact else ("list(dict.keys(", "))")
                yield Link(Step("key", None, "key", repeated=True), key, f"{suffix}[{position}]", prefix)


def by_position(owner: object, link: Link) -> Link:
    """The same step without its key, unless that looks like an identifier. The key may be the user's data."""
    if link.step.kind == "item" and reflect.is_a(owner, dict):
        prefix, suffix = ("list(", ".values())") if type(owner) is dict else ("list(dict.values(", "))")
    elif link.step.kind == "attribute" and link.step.key is None:
        prefix, suffix = "list(vars(", ").values())"
    else:
        return link
    if is_name(link.step.key):
        return link
    position = link.position
    return Link(Step("item", None, f"[#{position}]", link.step.repeated), link.target, f"{suffix}[{position}]", prefix)


def _short_type(obj: object) -> str:
    return reflect.class_qualname(type(obj)).rpartition(".")[2]


def _literal(key: object) -> str | None:
    """Source code for a short key."""
    if type(key) is tuple and len(key) <= 4:
        parts = [None if type(part) is tuple else _literal(part) for part in key]
        whole = None if None in parts else repr(key)
    elif type(key) is str or type(key) is bytes:
        whole = repr(key) if len(key) <= KEY_LENGTH else None
    elif type(key) is int:
        whole = repr(key) if key.bit_length() <= 100 else None
    else:
        simple = key is None or type(key) is bool or (type(key) is float and math.isfinite(key))
        whole = repr(key) if simple else None
    return whole if whole is not None and len(whole) <= 2 * KEY_LENGTH else None


def is_name(name: object) -> bool:
    """Whether ``x.name`` is valid source that looks up this very name."""
    if type(name) is not str or len(name) > reflect.NAME_LENGTH:
        return False
    return name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)


def _attribute(obj: object, name: str, value: object, *, slot: bool = False) -> Link:
    step = Step("attribute", name, f".{name}")
    cls = type(obj)
    if type(reflect.class_attribute(cls, "__getattribute__")) is not types.WrapperDescriptorType:
        return Link(step, value, f", {name!r})", "object.__getattribute__(")
    shadow = reflect.class_attribute(cls, name)
    if not slot and shadow is not None and reflect.class_attribute(type(shadow), "__set__") is not None:
        return Link(step, value, f")[{name!r}]", "vars(")
    return Link(step, value, f".{name}")


def _attributes(obj: object, adapters: Sequence[Forwarder]) -> Iterator[Link]:
    forwarded = [name for adapter in adapters for name in adapter.forwarded(type(obj))]
    for position, (name, value) in enumerate(reflect.instance_dict(obj).copy().items()):
        if not is_name(name):
            literal = _literal(name)
            prefix, suffix = ("vars(", f")[{literal}]") if literal else ("list(vars(", f").values())[{position}]")
            yield Link(Step("attribute", None, f"[{literal or '…'}]"), value, suffix, prefix, position=position)
        elif name in forwarded and reflect.is_a(value, dict):
            for inner in items(value, leading(len(value))):
                key = inner.step.key
                if is_name(key) and reflect.class_attribute(type(obj), str(key)) is None:
                    yield Link(Step("attribute", key, f".{key}"), inner.target, f".{key}")
                else:
                    yield inner._replace(suffix=f".{name}{inner.suffix}")
        else:
            yield _attribute(obj, name, value)


def _of_class(cls: type) -> Iterator[Link]:
    for name, value in list(reflect.class_dict(cls).items()):
        if is_name(name) and name not in ("__dict__", "__weakref__"):
            direct = type(value) is types.FunctionType or reflect.class_attribute(type(value), "__get__") is None
            prefix, suffix = ("", f".{name}") if direct else ("vars(", f")[{name!r}]")
            yield Link(Step("attribute", name, f".{name}"), value, suffix, prefix)
    for position, base in enumerate(reflect.mro(cls)[1:-1], 1):
        yield Link(Step("class", None, "base"), base, f".__mro__[{position}]")


def _of_function(function: types.FunctionType) -> Iterator[Link]:
    def link(kind: StepKind, name: str, value: object, suffix: str) -> Link:
        return Link(Step(kind, name, f"{kind} {name}"), value, suffix)

    code = function.__code__
    for position, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=False)):
        with suppress(ValueError):  # an empty cell
            yield link("closure", name, cell.cell_contents, f".__closure__[{position}].cell_contents")
    defaults = function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount][-len(defaults) :]
    for position, (name, value) in enumerate(zip(names, defaults, strict=False)):
        yield link("default", name, value, f".__defaults__[{position}]")
    for name, value in (function.__kwdefaults__ or {}).items():
        yield link("default", name, value, f".__kwdefaults__[{name!r}]")
    for name in bytecode.global_names(code):
        if name in function.__globals__:
            yield link("global", name, function.__globals__[name], f".__globals__[{name!r}]")
    yield Link(Step("attribute", "__code__", ".__code__"), code, ".__code__")
