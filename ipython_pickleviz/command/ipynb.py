"""A notebook's file. An edit changes the text of one cell's source, and no other byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipython_pickleviz.command.outcome import UsageError
from ipython_pickleviz.report.cells import numbered

_GAP = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class CodeCell:
    key: str
    source: str
    tags: list[str]
    span: slice
    """Of its source in the file's text."""


class NotebookFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.data = path.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot open the notebook {str(path)!r}: {error.strerror}") from None
        try:
            self._text = self.data.decode("utf-8")
            self._read(json.loads(self.data))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path.name} is no notebook: {self._objection(error)}") from None

    def _read(self, document: Any) -> None:
        if document["nbformat"] != 4:
            raise UsageError(f"it has nbformat {document['nbformat']}; save it with Jupyter, which writes nbformat 4")
        specification = document.get("metadata", {}).get("kernelspec") or {}
        self.kernel: str = specification.get("name") or "python3"
        self.cells = []
        cells = dict(self._members(self._text.index("{")))["cells"]
        for position, (cell, (_, span)) in enumerate(
            zip(document["cells"], self._members(cells.start), strict=True), 1
        ):
            if cell["cell_type"] == "code":
                source, tags = dict(self._members(span.start))["source"], cell.get("metadata", {}).get("tags", [])
                self.cells.append(CodeCell(numbered(position), "".join(cell["source"]), list(tags), source))

    def _objection(self, error: Exception) -> str:
        if isinstance(error, UsageError):
            return str(error)
        if re.search(rb"^<{7} ", self.data, re.MULTILINE):
            return "it holds the marks of a merge conflict"
        if isinstance(error, UnicodeError):
            return "it is not saved as UTF-8"
        if isinstance(error, json.JSONDecodeError):
            return f"it is not JSON ({error})" if self.data.strip() else "it is empty"
        return f"it lacks {error}" if isinstance(error, KeyError) else "it is JSON of another shape"

    def _members(self, start: int) -> Iterator[tuple[str, slice]]:
        """The keys of the object, or empty ones for the array, that starts there, each with its value's place."""
        text, at = self._text, start + 1

        def skip(at: int) -> int:
            return gap.end() if (gap := _GAP.match(text, at)) else at

        while text[at := skip(at)] not in "]}":
            key, at = _decode(text, at) if text[start] == "{" else ("", at)
            begin = skip(at)
            at = _decode(text, begin)[1]
            yield key, slice(begin, at)

    def edited(self, sources: Mapping[str, str]) -> bytes:
        text = self._text
        for cell in reversed(self.cells):
            if cell.key in sources:
                new = _spelled(sources[cell.key], text[cell.span], escapes=text.isascii())
                text = text[: cell.span.start] + new + text[cell.span.stop :]
        return text.encode("utf-8")


def _spelled(source: str, old: str, *, escapes: bool) -> str:
    """As a string or a list of lines, laid out as the old source was."""
    if not (spaces := re.fullmatch(r"\[(\s*).*?(\s*)\]", old, re.DOTALL)):
        return json.dumps(source, ensure_ascii=escapes)
    lines = (json.dumps(line, ensure_ascii=escapes) for line in re.findall(r".*\n|.+", source))
    return f"[{spaces[1]}{f',{spaces[1]}'.join(lines)}{spaces[2]}]"
