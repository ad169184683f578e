"""Hide IPython's own syntax behind Python names, so that a cell can be parsed, edited and put back."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass

PLACEHOLDER = re.compile(r"__magic_(\d+)__(; )?")
_PYTHON_CELLS = {"picklecheck", "time", "capture", "prun"}
_CELL_MAGIC = re.compile(r"\s*%%(\w+)[^\n]*(\n|\Z)")
_TIMED = re.compile(r"(\s*)(%time +)(\S.*)", re.S)
_ESCAPED = re.compile(r"(\s*(?:[\w.,\[\]()*' \"]+=\s*(?=[%!]))?)([%!?].*|[\w.*\[\]]+\?\??\s*)", re.S)


@dataclass(frozen=True)
class Masked:
    """A cell as Python, and what was taken out of it."""

    text: str
    header: str = ""
    """The lines of cell magics that wrap Python."""
    hidden: tuple[str, ...] = ()

    def restore(self, text: str) -> str:
        """Put the magics back into an edited ``text``."""
        if self.hidden:
            text = PLACEHOLDER.sub(lambda found: self.hidden[int(found[1])], text)
        return self.header + text


def parse(text: str) -> ast.Module:
    """Parse without repeating the warnings that the user has already seen."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def mask(source: str) -> Masked | None:
    """Return ``None`` for a cell that is not Python."""
    start = 0
    while found := _CELL_MAGIC.match(source, start):
        if found[1] not in _PYTHON_CELLS:
            return None
        start = found.end()
    lines = source[start:].split("\n")
    hidden: list[str] = []
    while True:
        try:
            parse("\n".join(lines))
        except SyntaxError as error:
            if not _hide(lines, (error.lineno or 1) - 1, hidden):
                return None
        except (ValueError, RecursionError):
            return None
        else:
            return Masked("\n".join(lines), source[:start], tuple(hidden))


def _hide(lines: list[str], reported: int, hidden: list[str]) -> bool:
    """Hide the magic on the line that the parser reported, or on the nearest one above it."""
    for first in range(min(reported, len(lines) - 1), -1, -1):
        last = first
        while lines[last].endswith("\\") and last + 1 < len(lines):
            last += 1
        line = "\n".join(lines[first : last + 1])
        name = f"__magic_{len(hidden)}__"
        if (timed := _TIMED.fullmatch(line)) and _is_simple(timed[3]):
            hidden.append(timed[2])
            lines[first : last + 1] = f"{timed[1]}{name}; {timed[3]}".split("\n")
            return True
        if escaped := _ESCAPED.fullmatch(line):
            hidden.append(escaped[2])
            lines[first : last + 1] = [escaped[1] + name]
            return True
    return False


def _is_simple(statement: str) -> bool:
    try:
        parse(f"pass; {statement}")
    except SyntaxError:
        return False
    return True
