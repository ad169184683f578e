"""Read and check the command's arguments."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from ipython_pickleviz import __version__
from ipython_pickleviz.boundaries.core.watcher import current_rank
from ipython_pickleviz.command import rounds
from ipython_pickleviz.command.fix_command import FixCommand
from ipython_pickleviz.command.outcome import UsageError
from ipython_pickleviz.session.options import add_options
from ipython_pickleviz.session.ranks import RANK_OF

_VALUED = ("--target", "--timeout", "--sample", "--batches", "--baseline", "--ignore", "--json", "--html", "--kernel")
_PRIVATE = (RANK_OF, rounds.ROUND, rounds.START_BY)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="picklecheck",
        usage="picklecheck [options] (script.py | -m module) [ARGS ...]\n       picklecheck [options] notebook.ipynb",
        description=(
            "Run a program, and find out why its DataLoader, pool or `datasets` workers fail, hang or repeat data."
        ),
        epilog="Exit status: 1 on an error finding, or with --strict on a warning; 2 on bad usage; "
        "else the program's own. "
        "With --fix, 0 only if no error is left.",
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
    add("--html", metavar="FILE", help="write the report as an HTML page")
    add("--strict", action="store_true", help="exit with 1 on a warning too")
    add("--exit-zero", action="store_true", help="stop no call, and exit with the program's own status")
    add("--version", action="version", version=__version__)
    for option in _PRIVATE:
        add(option, help=argparse.SUPPRESS)
    add(rounds.SAFE_ONLY, action="store_true", help=argparse.SUPPRESS)
    return parser


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Our options, and the words of the program."""
    own, program = _split(argv)
    arguments = parser.parse_args(own)
    for name in ("json", "html", "baseline"):
        setattr(arguments, name, _for_rank(getattr(arguments, name)))
    arguments.keep_going |= arguments.exit_zero
    arguments.verbose |= arguments.diff
    arguments.fix_command = FixCommand.of(own, program)
    return arguments, program


def _split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own. A notebook has none."""
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "--":
        if argv[at].startswith("-m"):
            return list(argv[:at]), ["-m", *filter(None, [argv[at][2:]]), *argv[at + 1 :]]
        counted = argv[at] == "--compare" and "".join(argv[at + 1 : at + 2]).lstrip("-").isdecimal()
        at += 2 if argv[at] in (*_VALUED, *_PRIVATE) or counted else 1
    own, program = list(argv[:at]), list(argv[at + (argv[at : at + 1] == ["--"]) :])
    return (own + program[1:], program[:1]) if is_notebook(program) else (own, program)


def is_notebook(program: list[str]) -> bool:
    return bool(program) and program[0].lower().endswith(".ipynb")


def _for_rank(name: str | None) -> Path | None:
    """Under ``torchrun`` each rank runs this command, and gets a file of its own."""
    if name is None:
        return None
    path, rank = Path(name).absolute(), current_rank(None)
    return path if rank is None else path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def check_usage(arguments: argparse.Namespace, program: list[str]) -> None:
    mistakes = {
        "--review goes with --fix or --diff": arguments.review and not (arguments.fix or arguments.diff),
        "--fix cannot be combined with --exit-zero": arguments.fix and arguments.exit_zero,
        "--fix would run once for each rank; start it without torchrun": arguments.fix
        and current_rank(None) is not None
        and not arguments.round,
        "--kernel is for a notebook": arguments.kernel and not is_notebook(program),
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
