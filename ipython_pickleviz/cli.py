"""The ``picklecheck`` command: run a program unchanged, report on all that crosses, and repair it if asked."""

from __future__ import annotations

import argparse
import json
import os
import sys
import types
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from ipython_pickleviz import __version__
from ipython_pickleviz.api import Report, print_report
from ipython_pickleviz.boundaries.core.watcher import current_rank
from ipython_pickleviz.command import rounds, script
from ipython_pickleviz.command.outcome import Outcome, UsageError
from ipython_pickleviz.command.patch import patch
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.report.errors import PickleCheckError, RepairConflictError
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.session.namesakes import prefer_modules_in
from ipython_pickleviz.session.options import Settings, add_options
from ipython_pickleviz.session.ranks import RANK_OF, as_rank
from ipython_pickleviz.session.run import Run

_STDERR = 2
_VALUED = ("--target", "--timeout", "--sample", "--baseline", "--ignore", "--json", "--html", "--kernel")
_PRIVATE = (RANK_OF, rounds.ROUND)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="picklecheck",
        usage="picklecheck [options] (script.py | -m module) [ARGS ...]\n       picklecheck [options] notebook.ipynb",
        description="Run a program, and report what cannot be pickled, reach its workers or be fingerprinted.",
        epilog="Exit status: 1 on an error finding, or with --strict on a warning; 2 on bad usage; "
        "else the program's own. "
        "With --fix, 0 only if the last run was clean.",
        allow_abbrev=False,
    )
    add_options(parser)
    add = parser.add_argument
    add(
        "--fix",
        action="store_true",
        help="apply the safe fixes and run again, until none is left: three rounds at most",
    )
    add("--review", action="store_true", help="with --fix, also apply the fixes that are marked for review")
    add("--diff", action="store_true", help="write the repair to standard output, as a patch for `git apply`")
    add("--kernel", metavar="NAME", help="run a notebook in this kernel, and not in the one that it names")
    add("--json", metavar="FILE", help="write the report as JSON")
    add("--html", metavar="FILE", help="write the report as a page")
    add("--strict", action="store_true", help="exit with 1 on a warning too")
    add("--exit-zero", action="store_true", help="stop no call, and exit with the program's own status")
    add("--version", action="version", version=__version__)
    for option in _PRIVATE:
        add(option, help=argparse.SUPPRESS)
    add(rounds.SAFE_ONLY, action="store_true", help=argparse.SUPPRESS)
    return parser


def _split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own. A notebook has none."""
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "--":
        if argv[at].startswith("-m"):
            return list(argv[:at]), ["-m", *filter(None, [argv[at][2:]]), *argv[at + 1 :]]
        counted = argv[at] == "--compare" and "".join(argv[at + 1 : at + 2]).lstrip("-").isdecimal()
        at += 2 if argv[at] in (*_VALUED, *_PRIVATE) or counted else 1
    own, program = list(argv[:at]), list(argv[at + (argv[at : at + 1] == ["--"]) :])
    return (own + program[1:], program[:1]) if _is_notebook(program) else (own, program)


def _is_notebook(program: list[str]) -> bool:
    return bool(program) and program[0].lower().endswith(".ipynb")


def _for_rank(name: str | None) -> Path | None:
    """Under ``torchrun`` each rank runs this command, and gets a file of its own."""
    if name is None:
        return None
    path, rank = Path(name).absolute(), current_rank(None)
    return path if rank is None else path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def main(argv: Sequence[str] | None = None) -> int:
    parser, argv = _parser(), sys.argv[1:] if argv is None else argv
    own, program = _split(argv)
    arguments = parser.parse_args(own)
    for name in ("json", "html", "baseline"):
        setattr(arguments, name, _for_rank(getattr(arguments, name)))
    arguments.keep_going |= arguments.exit_zero
    try:
        if arguments.rank_of:
            return _as_rank(program, arguments.rank_of)
        _check_usage(arguments, program)
        in_process = not _is_notebook(program) and (arguments.round or not (arguments.fix or arguments.diff))
        path = sys.path[0]
        folder = Path(program[0]).parent if _is_notebook(program) else script.prepare(program)
        sys.path[0] = path  # the program's modules may be named like those that we have yet to import
        settings = Settings.parsed(arguments, folder, Path.cwd())
        if not in_process:
            return _from_outside(arguments, argv, program, settings)
        module = types.ModuleType("__main__")
        show = (lambda _: None) if arguments.round else _print
        run = Run(settings, lambda: vars(module), show, past_loaders=bool(arguments.round))
    except ValueError as error:
        parser.exit(2, legible(f"picklecheck: error: {error}\n", sys.stderr))
    return _in_process(arguments, program, run, module)


def _check_usage(arguments: argparse.Namespace, program: list[str]) -> None:
    mistakes = {
        "--review goes with --fix or --diff": arguments.review and not (arguments.fix or arguments.diff),
        "--fix cannot be combined with --exit-zero": arguments.fix and arguments.exit_zero,
        "--fix would run once for each rank; start it without torchrun": arguments.fix
        and current_rank(None) is not None
        and not arguments.round,
        "--kernel is for a notebook": arguments.kernel and not _is_notebook(program),
    }
    if mistake := next((text for text, holds in mistakes.items() if holds), None):
        raise UsageError(mistake)
    outputs = [path for path in (arguments.json, arguments.html) if path is not None]
    for path in outputs:
        objections = {
            "its folder does not exist": not path.parent.is_dir(),
            "it is a folder": path.is_dir(),
            "it would replace Python source": path.suffix in (".py", ".ipynb"),
            "it is named for both reports": outputs.count(path) > 1,
        }
        if reason := next((text for text, holds in objections.items() if holds), None):
            raise UsageError(f"cannot write a report to {str(path)!r}: {reason}")


def _execute(program: list[str], module: types.ModuleType) -> BaseException | None:
    script.prepare(program)
    prefer_modules_in(sys.path[0])
    return script.execute(program, module)


def _as_rank(program: list[str], folder: str) -> int:
    try:
        with as_rank(int(os.environ.get("LOCAL_RANK", 0)), folder, Run):
            if (raised := _execute(program, types.ModuleType("__main__"))) is not None:
                raise raised
    except PickleCheckError:  # the first rank reports it
        return 1
    except BaseException as error:
        return script.status_of(error)
    return 0


def _in_process(arguments: argparse.Namespace, program: list[str], run: Run, module: types.ModuleType) -> int:
    pid, run.safe_only = os.getpid(), arguments.safe_only
    run.start()
    raised = _execute(program, module)
    if os.getpid() != pid:  # the program has forked, and this is the child's end
        return script.status_of(raised)
    stop = run.finish(raised)
    outcome = Outcome.of(run, raised, script.status_of(raised) if stop is None else 1)
    if arguments.round:
        Path(arguments.round).write_text(json.dumps(to_json(outcome)), encoding="utf-8")
        return outcome.status
    run.present()
    status = outcome.exit_status(strict=run.settings.strict, exit_zero=arguments.exit_zero)
    return _saved(arguments, run.report(), status)


def _from_outside(arguments: argparse.Namespace, argv: Sequence[str], words: list[str], settings: Settings) -> int:
    """A notebook, and any program that is repaired, runs in another process."""
    stdout = sys.stderr if arguments.diff else sys.stdout
    program: rounds.Program = rounds.Script(argv, _STDERR if arguments.diff else None)
    if _is_notebook(words):
        from ipython_pickleviz.command.notebook import Notebook

        program = Notebook(Path(words[0]), settings, arguments.kernel, stdout)
    try:
        if arguments.fix:
            fixer = rounds.Fixer(program, safe_only=not arguments.review)
            outcome, changes = fixer.run(), fixer.changes
        else:
            with program(safe_only=False) as attempt:
                outcome, repair = attempt.outcome, attempt.outcome.data.repair
                changes = attempt.changes(repair) if repair and arguments.diff else {}
    except (rounds.RunError, RepairConflictError) as error:
        rounds.say(f"{error}.")
        return 1
    except KeyboardInterrupt:
        return 130
    _print(report := Report(outcome.data))
    is_clean = outcome.is_clean(strict=settings.strict)
    if arguments.fix:
        edited = ", ".join(map(rounds.near, changes)) or "no file"
        rounds.say(f"edited {edited}. The last run was {'clean' if is_clean else 'not clean'}.")
    if arguments.diff:
        sys.stdout.buffer.write(patch(changes))
        sys.stdout.flush()
    status = outcome.exit_status(strict=settings.strict, exit_zero=arguments.exit_zero)
    return _saved(arguments, report, status or int(arguments.fix and not is_clean))


def _saved(arguments: argparse.Namespace, report: Report, status: int) -> int:
    try:
        if arguments.json is not None:
            arguments.json.write_text(json.dumps(report.to_dict(), indent=1) + "\n", encoding="utf-8")
        if arguments.html is not None:
            arguments.html.write_text(report.to_html(), encoding="utf-8", errors="replace")
    except OSError as error:
        with _stderr() as stream:
            print(f"picklecheck: cannot write the report: {error}", file=stream)
        return status or 2
    return status


def _stderr() -> TextIO:
    """The command's own, whatever the program has made of ``sys.stderr``."""
    with suppress(Exception):
        sys.stderr.flush()
    encoding = getattr(sys.__stderr__, "encoding", None)
    return open(_STDERR, "w", encoding=encoding, errors="replace", closefd=False)


def _print(report: Report) -> None:
    with suppress(OSError), _stderr() as stream:  # the program may have closed the descriptor
        print_report(report, stream)
