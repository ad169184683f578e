"""The program that the fresh interpreter runs. It imports the user's modules, but not this package."""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules must not shadow Python's own

import importlib
import json
import os
import tempfile
import types
from contextlib import suppress
from functools import reduce
from importlib.machinery import SourceFileLoader


def main() -> None:
    request = json.load(sys.stdin)
    guard = types.ModuleType("guard")
    SourceFileLoader("guard", os.path.join(os.path.dirname(__file__), "guard.py")).exec_module(guard)
    scratch = tempfile.tempdir = os.path.dirname(request["output"])
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[:], sys.argv[:] = request["path"], request["argv"]
    with open(request["output"], "w", encoding="utf-8") as output, guard.guarding_imports(scratch) as refusal:
        for module in request["first"]:
            with suppress(BaseException):
                importlib.import_module(module)
        for module, name in request["names"]:
            answer = ["", ""]
            try:
                reduce(getattr, name.split("."), importlib.import_module(module))
            except BaseException as error:
                refused = refusal(error)
                answer = ["", refused] if refused else [" ".join(f"{type(error).__name__}: {error}".split())[:300], ""]
            print(json.dumps(answer), file=output, flush=True)
    os._exit(0)  # neither the modules' threads nor their exit handlers get a say


if __name__ == "__main__":
    main()
