"""The program that the fresh interpreter runs. It imports the user's modules, but not this package."""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules must not shadow Python's own

import importlib
import json
import multiprocessing
import os
import tempfile
import types
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from importlib.machinery import SourceFileLoader
from multiprocessing import spawn
from typing import Any


def _load(*path: str) -> Any:
    module = types.ModuleType(path[-1])
    SourceFileLoader(path[-1], os.path.join(os.path.dirname(__file__), *path)).exec_module(module)
    return module


def _run_script(script: dict[str, str], refusal: Callable[[BaseException], str]) -> dict[str, object]:
    """Run the script as a spawned worker does. If that fails, return the answer to give for each of its names."""
    if not script:
        return {}
    vars(multiprocessing.current_process())["_inheriting"] = True  # This makes multiprocessing refuse to start workers.
    try:
        spawn.prepare({"start_method": "spawn", "name": "SpawnProcess-1", **script})
    except BaseException as error:
        refused = refusal(error)
        return {"unchecked": refused or f"it raised {_message(error)}", "limit": not refused}
    return {}


def _answer(
    module: str, name: str, digest: Callable[[object], str], refusal: Callable[[BaseException], str]
) -> dict[str, object]:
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
    guard, digests = _load(os.pardir, "guards", "guard.py"), _load("digests.py")
    scratch = tempfile.tempdir = os.path.dirname(request["output"])
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[:], sys.argv[:] = request["path"], request["argv"]
    with open(request["output"], "w", encoding="utf-8") as output, guard.guarding_imports(scratch) as refusal:
        failed = _run_script(request["script"], refusal)
        for module in request["modules"]:
            with suppress(BaseException):
                importlib.import_module(module)
        for module, name in request["names"]:
            parts = request["parts"].get(f"{module}:{name}")
            answer = _answer(module, name, partial(digests.digest, ignored=request["ignored"], parts=parts), refusal)
            if failed and (module == "__main__" or "digest" not in answer):
                answer = failed
            print(json.dumps(answer), file=output, flush=True)
    os._exit(0)  # Do not wait for the modules' threads or run their exit handlers.


if __name__ == "__main__":
    main()
