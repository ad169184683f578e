"""A digest that is equal for equal data in any process. The fresh interpreter loads this file by its path."""

from __future__ import annotations

import enum
import hashlib
import os
import sys
import types
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any

_MAX_ENTRIES, _MAX_OBJECTS, _MAX_DEPTH = 1000, 20_000, 8
_TRANSPARENT_CLASSES = ("argparse.Namespace", "types.SimpleNamespace", "torch.nn.", "torchvision.transforms.")
"""The library classes that are compared by their attributes, as the user's classes are."""


def digest(value: Any, ignored: Collection[str] = (), parts: Collection[str] | None = None) -> str:
    """Most library objects are compared by type alone. Attributes named in ``ignored`` are left out.

    With ``parts``, only those keys or ``.attributes`` are compared.
    """
    if parts is not None and value is not None:
        with suppress(AttributeError):
            is_dict = issubclass(type(value), dict)
            entries = value if is_dict else object.__getattribute__(value, "__dict__")
            value = [dict.get(entries, part if is_dict else part[1:], ...) for part in parts]

    def text(obj: Any, depth: int, left: list[int]) -> str:
        cls = type(obj)
        left[0] -= 1
        if obj is None or cls in (bool, int, float, str, bytes):
            return ascii(obj) if cls is not int else hex(obj)
        if cls is types.FunctionType or issubclass(cls, type):
            return str(obj.__qualname__)
        if issubclass(cls, enum.Enum):  # Ignore its class, which may have been renamed so that it pickles.
            return text((obj._name_, obj._value_), depth + 1, left)
        inner = _contents(obj, ignored) if depth < _MAX_DEPTH and left[0] > 0 else []
        if issubclass(cls, (set, frozenset)):
            texts = sorted(text(part, depth + 1, [100]) for part in inner)
        else:
            texts = [text(part, depth + 1, left) for part in inner]
        return f"{cls.__name__}({','.join(texts)})"

    return hashlib.sha256(text(value, 0, [_MAX_OBJECTS]).encode()).hexdigest()[:16]


def _contents(obj: Any, ignored: Collection[str]) -> list[object]:
    cls = type(obj)
    for base in (list, tuple, dict, set, frozenset):
        if issubclass(cls, base):
            size, entries = base.__len__(obj), dict.items(obj) if base is dict else base.__iter__(obj)
            return [size, *islice(entries, 0 if base in (set, frozenset) and size > _MAX_ENTRIES else _MAX_ENTRIES)]
    module = str(cls.__module__)
    if bulk := _bulk(obj, module.partition(".")[0], cls.__name__):
        return bulk
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_users = "-packages" not in file and module.partition(".")[0] not in sys.stdlib_module_names
    with suppress(AttributeError):
        if is_users or f"{module}.{cls.__name__}".startswith(_TRANSPARENT_CLASSES):
            return [pair for pair in list(object.__getattribute__(obj, "__dict__").items()) if pair[0] not in ignored]
    return []


def _bulk(obj: Any, package: str, name: str) -> list[object]:
    if package == "pathlib" and isinstance(obj, os.PathLike):
        return [os.fspath(obj)]
    if (package, name) == ("numpy", "ndarray"):
        return [obj.shape, b"" if obj.dtype.hasobject else obj.flat[:_MAX_ENTRIES].tobytes()]
    if package == "pandas" and name in ("DataFrame", "Series"):
        return [obj.shape]
    if package == "torch" and name in ("Tensor", "Parameter") and obj.is_cpu:
        with suppress(RuntimeError):  # it is sparse, or not contiguous
            return [tuple(obj.shape), repr(obj.detach().view(-1)[:_MAX_ENTRIES].tolist())]
    return []
