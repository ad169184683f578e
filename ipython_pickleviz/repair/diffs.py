"""Show edits as hunks, diffs and snippets. Of a file, only the changed lines are shown as they are."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ipython_pickleviz.repair.syntax.document import NEWLINE
from ipython_pickleviz.repair.syntax.redacting import redacted_lines
from ipython_pickleviz.report.model import Hunk

_CONTEXT = 2
_Change = tuple[int, int, int, int]


def _changes(old: list[str], new: list[str]) -> Iterator[_Change]:
    """Yield the start and end, in the old lines and in the new, of each run that differs.

    For speed, difflib passes over the frequent lines of a long text, and so may take unchanged ones for changed. They
    must not get into a report. Comparing every line takes quadratic time, so that is done only within each such run.
    """
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            continue
        exact = difflib.SequenceMatcher(None, old[start:end], new[new_start:new_end], autojunk=False)
        for inner_tag, i, j, k, m in exact.get_opcodes():
            if inner_tag != "equal":
                yield start + i, start + j, new_start + k, new_start + m


def hunks(before: str, after: str) -> tuple[Hunk, ...]:
    """Return the replacements that turn one text into the other."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    found = [Hunk(i, j, "".join(new[k:m])) for i, j, k, m in _changes(old, new)]
    replaces_last_line = found and (found[-1].start, found[-1].end) == (len(old) - 1, len(old))
    if replaces_last_line and re.match(f"{re.escape(old[-1])}[\r\n]", text := found[-1].text):
        found[-1] = Hunk(len(old), len(old), text.removeprefix(old[-1]))  # the last line only gains its newline
    return tuple(found)


def file_label(relative: str, absolute: str) -> str:
    """Return how to show a file: by its relative path if it is near, else from the home folder or the root."""
    if not relative.startswith("../../"):
        return relative
    path, home = Path(absolute), Path(os.path.expanduser("~"))
    return f"~/{path.relative_to(home).as_posix()}" if home.name and path.is_relative_to(home) else path.as_posix()


def unified(name: str, before: str | None, after: str, *, is_cell: bool = False) -> str:
    """Return a unified diff; ``before`` is ``None`` for a new file. A file's context lines lose their values."""
    old, new = _lines(before or ""), _lines(after)
    unchanged = old if is_cell else redacted_lines(before or "")
    context = _CONTEXT if unchanged else 0
    lines = [f"--- {'/dev/null' if before is None else name}", f"+++ {name}"] if old != new else []
    for group in _groups(_changes(old, new), context):
        (start, _, new_start, _), (_, end, _, new_end) = group[0], group[-1]
        above, below = min(context, start), min(context, len(old) - end)
        lines.append(f"@@ -{_span(start - above, end + below)} +{_span(new_start - above, new_end + below)} @@")
        at = start - above
        for i, j, k, m in group:
            lines += [f" {line}" for line in unchanged[at:i]]
            lines += [f"-{line}" for line in old[i:j]]
            lines += [f"+{line}" for line in new[k:m]]
            at = j
        lines += [f" {line}" for line in unchanged[end : end + below]]
    return "".join(f"{line}\n" for line in lines)


def _groups(changes: Iterable[_Change], context: int) -> list[list[_Change]]:
    """Changes whose context lines touch are one hunk."""
    groups: list[list[_Change]] = []
    for change in changes:
        if groups and change[0] - groups[-1][-1][1] <= 2 * context:
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups


def _lines(text: str) -> list[str]:
    lines = NEWLINE.split(text)
    return lines if lines[-1] else lines[:-1]


def _span(start: int, stop: int) -> str:
    """Return a range of lines as a unified diff writes it."""
    if stop == start:
        return f"{start},0"
    return str(stop) if stop == start + 1 else f"{start + 1},{stop - start}"


def snippet(name: str, changes: Sequence[Hunk]) -> str:
    """Return the new lines of a file, each run under a comment that says where it goes."""
    pieces = []
    for hunk in changes:
        span = f"line {hunk.end}" if hunk.end == hunk.start + 1 else f"lines {hunk.start + 1}-{hunk.end}"
        where = f"after line {hunk.start}" if hunk.start else "at the top"
        if hunk.end > hunk.start:
            where = f"in place of {span}" if hunk.text.strip() else f"delete {span}"
        if hunk.text.strip() or hunk.end > hunk.start:
            pieces.append(f"# {name}, {where}\n" + hunk.text.strip("\r\n"))
    return "\n\n".join(pieces)
