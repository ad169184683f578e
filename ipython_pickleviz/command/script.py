"""Run a script or a module in this process, as Python would."""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import runpy
import sys
import threading
import types
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ipython_pickleviz.command.outcome import UsageError


def prepare(program: list[str]) -> Path:
    """Set ``sys.path`` as Python would for this program, and return the program's folder."""
    if not program or program == ["-m"]:
        raise UsageError("name a script, a notebook, or a module with -m")
    if program[0] == "-m":
        sys.path[0] = os.getcwd()
        if not program[1] or program[1].startswith(".") or find_spec(program[1].partition(".")[0]) is None:
            raise UsageError(f"no module named {program[1]!r}")
        return Path.cwd()
    if os.path.isfile(os.path.join(program[0], "__main__.py")):
        program[0] = os.path.join(program[0], "__main__.py")
    elif not os.path.isfile(program[0]):
        raise UsageError(f"cannot open the script {program[0]!r}")
    sys.path[0] = os.path.dirname(os.path.realpath(program[0]))
    return Path(sys.path[0])


def start_workers_by(method: str) -> None:
    """Make this the default start method, as on another system. The program can still choose one of its own."""
    for name in ("multiprocessing", "multiprocess"):  # datasets' workers are of the second.
        if find_spec(name) is not None:
            contexts = importlib.import_module(f"{name}.context")
            contexts._default_context._default_context = contexts._concrete_contexts[method]


def execute(program: list[str], module: types.ModuleType) -> BaseException | None:
    """Run the program as ``__main__``, which it stays: workers, pickles and exit handlers all look there."""
    sys.modules["__main__"] = sys.modules["__mp_main__"] = module
    vars(module).update(__builtins__=builtins, __cached__=None)
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    try:
        if program[0] == "-m":
            sys.argv[:] = ["-m", *program[2:]]
            runpy._run_module_as_main(program[1])  # type: ignore[attr-defined]
        else:
            sys.argv[:] = program
            module.__file__ = os.path.abspath(program[0])
            module.__loader__ = importlib.machinery.SourceFileLoader("__main__", module.__file__)
            exec(compile(Path(program[0]).read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
        for thread in threading.enumerate():  # Python would wait for these, and their crossings count too
            if not thread.daemon and thread is not threading.current_thread() and _is_users(thread):
                thread.join()
    except BaseException as error:
        return error
    return None


def _is_users(thread: threading.Thread) -> bool:
    """An executor's threads end only once the interpreter has begun to shut down."""
    owners = type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", "")
    return "__main__" in owners


def status_of(error: BaseException | None) -> int:
    """Do what Python does with a program's last exception."""
    if error is None:
        return 0
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        with suppress(Exception):
            print(error.code, file=sys.stderr)
        return 1
    traceback = error.__traceback__ and error.__traceback__.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    return 130 if isinstance(error, KeyboardInterrupt) else 1
