"""The program that the fresh interpreter runs. It imports the user's modules, but not this package."""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules must not shadow Python's own

import hashlib
import importlib
import json
import os
import tempfile
import types
from contextlib import suppress
from functools import reduce
from importlib.machinery import SourceFileLoader


def digest(value: object, depth: int = 0) -> str:
    """Equal for equal small literals, in any process; empty for anything else."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        text = ascii(value) if type(value) is not int else hex(value)
    elif type(value) in (list, tuple, set, dict) and depth < 4 and len(value) <= 1000:  # type: ignore[arg-type]
        parts = [digest(part, depth + 1) for part in (value.items() if type(value) is dict else value)]  # type: ignore[attr-defined]
        if not all(parts):
            return ""
        text = ascii((type(value), sorted(parts) if type(value) is set else parts))
    else:
        return ""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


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
        for module in request["first"]:
            with suppress(BaseException):
                importlib.import_module(module)
        for module, name in request["names"]:
            try:
                answer = ["", "", digest(reduce(getattr, name.split("."), importlib.import_module(module)))]
            except BaseException as error:
                refused = refusal(error)
                answer = ["", refused] if refused else [" ".join(f"{type(error).__name__}: {error}".split())[:300], ""]
            print(json.dumps(answer), file=output, flush=True)
    os._exit(0)  # neither the modules' threads nor their exit handlers get a say


if __name__ == "__main__":
    main()
