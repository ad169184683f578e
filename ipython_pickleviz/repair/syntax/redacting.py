"""Source lines that a report may show although no edit changes them. Reports get shared, so they lose their values."""

from __future__ import annotations

import re
import tokenize
from collections.abc import Iterator
from functools import lru_cache

from ipython_pickleviz.repair.syntax.document import NEWLINE, Position

_HARMLESS = re.compile(r"""(["'])(.{0,3}|__main__|spawn|fork|forkserver)\1""")
_MAX_DIGITS = 5


@lru_cache(maxsize=16)
def redacted_lines(source: str) -> tuple[str, ...]:
    """Return each line with "…" for its strings, long numbers and comments; no line if it is not Python."""
    lines = NEWLINE.split(source)
    try:
        values = list(_values(lines))
    except (SyntaxError, tokenize.TokenError):
        return ()
    for (first, start), (last, end), stand_in in reversed(values):
        rest = lines[last - 1][end:]
        lines[first - 1] = lines[first - 1][:start] + stand_in
        lines[first:last] = ["…"] * (last - first)
        lines[last - 1] += rest
    return tuple(lines)


def _values(lines: list[str]) -> Iterator[tuple[Position, Position, str]]:
    """Yield where each value starts and ends, and what stands in for it."""
    open_strings: list[Position] = []  # From Python 3.12 on, an f-string is many tokens.
    for token in tokenize.generate_tokens((f"{line}\n" for line in lines).__next__):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            open_strings.append(token.start)
        elif kind.endswith("STRING_END"):
            start = open_strings.pop()
            if not open_strings:
                yield start, token.end, '"…"'
        elif open_strings:
            continue
        elif kind == "STRING" and not _is_harmless(token):
            yield token.start, token.end, '"…"'
        elif kind == "COMMENT":
            yield token.start, token.end, "# …"
        elif kind == "NUMBER" and sum(map(str.isalnum, token.string)) > _MAX_DIGITS:
            yield token.start, token.end, "…"


def _is_harmless(token: tokenize.TokenInfo) -> bool:
    """Such as a file's mode, or the key in ``row["label"]`` and in ``{"label": 1}``."""
    before, after = token.line[: token.start[1]], token.line[token.end[1] :]
    is_index = bool(re.search(r"[\w\])]\[$", before[-2:])) and after.startswith("]")
    is_key = before.rstrip()[-1:] in ("", "{", ",") and after.startswith(":")
    return bool(_HARMLESS.fullmatch(token.string)) or ((is_index or is_key) and token.string[1:-1].isidentifier())
