"""Read the line that follows ``%%picklecheck`` or ``%picklecheck``."""

from __future__ import annotations

import argparse
import keyword
import re
import shlex
from typing import NoReturn

from IPython.core.error import UsageError

from ipython_pickleviz.notebook.shell import home, running_shell
from ipython_pickleviz.session.options import Settings, add_options

NAME = "picklecheck"
_OPTION = re.compile(
    r"\s*(--keep-going|--verbose|--compare(\s+-?\d+)?|-h|--help"
    r"""|(-o|--[a-z][\w-]*)((=|\s+)("[^"]*"|'[^']*'|\S+))?)(?=\s|$)"""
)
_USAGE = f"""%%{NAME} [options]        check all that this cell hands to workers or to datasets
       %{NAME} [options] EXPRESSION   inspect one object
       %{NAME} [options]              explain the error that was just raised
       %{NAME} [options] on | off     watch every cell
       %{NAME} fix [NUMBER | undo]    apply the last report's repair, or one finding's fix"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `%{NAME} --help`.")


def help_text() -> str:
    return _parser().format_help()


def split_line(line: str) -> tuple[str, str]:
    """The options, and the expression after them."""
    end = 0
    while option := _OPTION.match(line, end):
        end = option.end()
    return line[:end], line[end:].strip()


def _parser() -> _Parser:
    parser = _Parser(prog=f"%{NAME}", usage=_USAGE.replace("%", "%%"), add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true", help="show this text")
    parser.add_argument("-o", dest="output", metavar="NAME", help="store the report in this variable")
    add_options(parser)
    parser.set_defaults(strict=False)  # A cell has no exit status, so the magics lack this option.
    return parser


def parse_options(line: str) -> tuple[Settings, str | None] | None:
    """``None`` if the user only asked for help."""
    try:
        words = shlex.split(line.replace("\\", "\\\\"), comments=True)
        arguments = _parser().parse_args(words)
        if arguments.help:
            print(help_text())
            return None
        name = arguments.output
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise ValueError(f"-o needs the name of a variable, not {name!r}")
        return Settings.parsed(arguments, home(running_shell())), name
    except ValueError as error:
        raise UsageError(str(error)) from None
