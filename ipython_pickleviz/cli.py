"""The ``picklecheck`` command: run a script or module unchanged, and report on all that crosses."""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import json
import os
import runpy
import sys
import threading
import types
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

from ipython_pickleviz import __version__
from ipython_pickleviz.api import Report, print_report
from ipython_pickleviz.boundaries.core.watcher import current_rank
from ipython_pickleviz.session.namesakes import make_way
from ipython_pickleviz.session.options import Settings, add_options
from ipython_pickleviz.session.run import Run

_STDERR = 2
_VALUED = ("--target", "--timeout", "--sample", "--baseline", "--json", "--html")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="picklecheck",
        usage="picklecheck [options] (script.py | -m module) [ARGS ...]",
        description="Run a program, and report what cannot reach its workers or be fingerprinted.",
        epilog="Exit status: 1 on an error finding, 2 on bad usage, else the program's own.",
        allow_abbrev=False,
    )
    add_options(parser)
    parser.add_argument("--json", metavar="FILE", help="write the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="write the report as a page")
    parser.add_argument("--exit-zero", action="store_true", help="stop no call, and exit with the program's own status")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def _split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own."""
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "--":
        if argv[at].startswith("-m"):
            return list(argv[:at]), ["-m", *filter(None, [argv[at][2:]]), *argv[at + 1 :]]
        counted = argv[at] == "--compare" and "".join(argv[at + 1 : at + 2]).lstrip("-").isdecimal()
        at += 2 if argv[at] in _VALUED or counted else 1
    return list(argv[:at]), list(argv[at + (argv[at : at + 1] == ["--"]) :])


def _for_rank(name: str | None) -> Path | None:
    """Under ``torchrun`` each rank runs this command, and gets a file of its own."""
    if name is None:
        return None
    path, rank = Path(name).absolute(), current_rank(None)
    return path if rank is None else path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    own, program = _split(sys.argv[1:] if argv is None else argv)
    arguments = parser.parse_args(own)
    outputs = json_file, html_file = _for_rank(arguments.json), _for_rank(arguments.html)
    arguments.baseline = _for_rank(arguments.baseline)
    arguments.keep_going |= arguments.exit_zero
    main_module = types.ModuleType("__main__")
    try:
        _prepare(program, [path for path in outputs if path is not None])
        run = Run(Settings.parsed(arguments), lambda: vars(main_module), _print)
    except ValueError as error:
        parser.error(str(error))
    pid = os.getpid()
    run.start()
    make_way(sys.path[0])
    raised = _execute(program, main_module)
    if os.getpid() != pid:  # the program has forked, and this is the child's end
        return _status(raised)
    stop = run.finish(raised)
    status = _status(raised) if stop is None else 1
    run.present()
    report = run.report()
    try:
        if json_file is not None:
            json_file.write_text(json.dumps(report.to_dict(), indent=1) + "\n", encoding="utf-8")
        if html_file is not None:
            html_file.write_text(report.to_html(), encoding="utf-8", errors="replace")
    except OSError as error:
        with _stderr() as stream:
            print(f"picklecheck: cannot write the report: {error}", file=stream)
        status = status or 2
    failed = any(finding.severity == "error" for finding in report.findings)
    return 1 if failed and not arguments.exit_zero else status


def _stderr() -> TextIO:
    """The command's own, whatever the program has made of ``sys.stderr``."""
    with suppress(Exception):
        sys.stderr.flush()
    encoding = getattr(sys.__stderr__, "encoding", None)
    return open(_STDERR, "w", encoding=encoding, errors="replace", closefd=False)


def _print(report: Report) -> None:
    with suppress(OSError), _stderr() as stream:  # the program may have closed the descriptor
        print_report(report, stream)


def _prepare(program: list[str], outputs: list[Path]) -> None:
    """Set ``sys.path`` as Python would for this program. Raises ``ValueError`` for bad usage."""
    if not program or program == ["-m"]:
        raise ValueError("name a script, or a module with -m")
    if program[0] == "-m":
        sys.path[0] = os.getcwd()
        if not program[1] or program[1].startswith(".") or find_spec(program[1].partition(".")[0]) is None:
            raise ValueError(f"no module named {program[1]!r}")
    elif os.path.isfile(os.path.join(program[0], "__main__.py")):
        program[0] = os.path.join(program[0], "__main__.py")
        sys.path[0] = os.path.dirname(os.path.realpath(program[0]))
    elif not os.path.isfile(program[0]):
        raise ValueError(f"cannot open the script {program[0]!r}")
    elif program[0].endswith(".ipynb"):
        raise ValueError("for a notebook, use `%load_ext ipython_pickleviz` and `%picklecheck on` inside it")
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(program[0]))
    for path in outputs:
        objections = {
            "its folder does not exist": not path.parent.is_dir(),
            "it is a folder": path.is_dir(),
            "it would replace Python source": path.suffix == ".py",
            "it is named for both reports": outputs.count(path) > 1,
        }
        if reason := next((text for text, holds in objections.items() if holds), None):
            raise ValueError(f"cannot write a report to {str(path)!r}: {reason}")


def _execute(program: list[str], module: types.ModuleType) -> BaseException | None:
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


def _status(error: BaseException | None) -> int:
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
