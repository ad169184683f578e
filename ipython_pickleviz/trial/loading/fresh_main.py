"""The program that the fresh interpreter runs. It imports the user's modules, but not this package."""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules must not shadow Python's own

import hashlib
import importlib
import json
import multiprocessing
import os
import tempfile
import types
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from importlib.machinery import SourceFileLoader
from itertools import islice
from multiprocessing import spawn
from typing import Any

_ENTRIES = 1000


def digest(value: object) -> str:
    """Equal for equal data, in any process. Of a library's object only the type counts, and none of its code runs."""
    return hashlib.sha256(_text(value, 0, [20_000]).encode()).hexdigest()[:16]


def _text(value: Any, depth: int, left: list[int]) -> str:
    cls = type(value)
    left[0] -= 1
    if value is None or cls in (bool, int, float, str, bytes):
        return ascii(value) if cls is not int else hex(value)
    if cls is types.FunctionType or issubclass(cls, type):
        return str(value.__qualname__)
    parts: list[str] = []
    if (inner := _inside(value)) and depth < 5 and left[0] > 0:
        unordered = issubclass(cls, (set, frozenset))
        parts = [_text(part, depth + 1, [100] if unordered else left) for part in inner]
        parts = sorted(parts) if unordered else parts
    return f"{cls.__qualname__}({','.join(parts)})"


def _inside(value: Any) -> list[object]:
    cls = type(value)
    for base in (list, tuple, dict, set, frozenset):
        if issubclass(cls, base):
            size = base.__len__(value)
            entries = dict.items(value) if base is dict else base.__iter__(value)
            return [size, *islice(entries, 0 if base in (set, frozenset) and size > _ENTRIES else _ENTRIES)]
    module = str(cls.__module__)
    if module.startswith("pathlib"):
        return [os.fspath(value)]
    if (module, cls.__name__) == ("numpy", "ndarray") and not value.dtype.hasobject:
        return [value.shape, value.flat[:_ENTRIES].tobytes()]
    if (module, cls.__name__) == ("torch", "Tensor") and value.is_cpu and value.numel() <= _ENTRIES:
        with suppress(RuntimeError):  # it is sparse
            return [value.tolist()]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_users = "-packages" not in file and module.partition(".")[0] not in sys.stdlib_module_names
    with suppress(AttributeError):
        if is_users or cls.__name__ in ("Namespace", "SimpleNamespace"):
            return list(object.__getattribute__(value, "__dict__").items())
    return []


def _run_script(script: dict[str, str], refusal: Callable[[BaseException], str]) -> dict[str, object]:
    """As a spawned worker does. Returns the answer to give for its names if that fails."""
    if not script:
        return {}
    vars(multiprocessing.current_process())["_inheriting"] = True  # or it would start workers
    try:
        spawn.prepare({"start_method": "spawn", **script})
    except BaseException as error:
        refused = refusal(error)
        return {"unchecked": refused or f"it raised {_message(error)}", "limit": not refused}
    return {}


def _answer(module: str, name: str, refusal: Callable[[BaseException], str]) -> dict[str, object]:
    imported = None
    try:
        imported = importlib.import_module(module)
        return {"digest": digest(reduce(getattr, name.split("."), imported))}
    except BaseException as error:
        refused = refusal(error)
        return {"unchecked": refused} if refused else {"error": _message(error), "unset": imported is not None}


def _message(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def main() -> None:
    request = json.load(sys.stdin)
    guard = types.ModuleType("guard")
    SourceFileLoader("guard", os.path.join(os.path.dirname(__file__), os.pardir, "guards", "guard.py")).exec_module(
        guard
    )
    scratch = tempfile.tempdir = os.path.dirname(request["output"])
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[:], sys.argv[:] = request["path"], request["argv"]
    with open(request["output"], "w", encoding="utf-8") as output, guard.guarding_imports(scratch) as refusal:
        failed = _run_script(request["script"], refusal)
        for module in request["first"]:
            with suppress(BaseException):
                importlib.import_module(module)
        for module, name in request["names"]:
            answer = _answer(module, name, refusal)
            print(
                json.dumps(failed if failed and (module == "__main__" or "digest" not in answer) else answer),
                file=output,
                flush=True,
            )
    os._exit(0)  # neither the modules' threads nor their exit handlers get a say


if __name__ == "__main__":
    main()
