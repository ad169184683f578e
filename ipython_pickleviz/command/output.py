"""Where the command's reports go: standard error, and the files of ``--json`` and ``--html``."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from ipython_pickleviz.api import Report, print_report
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.render.steps import IN_COMMAND, NextSteps
from ipython_pickleviz.render.words import printable
from ipython_pickleviz.report.legible import legible

STDERR = 2


def _stderr() -> AbstractContextManager[TextIO]:
    """The command's own, whatever the program has made of ``sys.stderr``. A kernel has only that."""
    if running_shell() is not None:
        return nullcontext(sys.stderr)
    with suppress(Exception):
        sys.stderr.flush()
    encoding = getattr(sys.__stderr__, "encoding", None)
    return open(STDERR, "w", encoding=encoding, errors="replace", closefd=False)


def show(report: Report, steps: NextSteps = IN_COMMAND) -> None:
    with suppress(OSError), _stderr() as stream:  # the program may have closed the descriptor
        print_report(report, stream, steps)


def tell(text: str) -> None:
    with suppress(OSError, ValueError), _stderr() as stream:
        print(legible(printable(f"picklecheck: {text}", keep="\n"), stream), file=stream, flush=True)


@dataclass(frozen=True)
class ReportFiles:
    """Each is replaced in one step, so that a reader, or a kill, never meets half a report."""

    json: Path | None = None
    html: Path | None = None

    def __bool__(self) -> bool:
        return self.json is not None or self.html is not None

    def _contents(self, report: Report) -> dict[Path, str]:
        contents = {}
        if self.json is not None:
            contents[self.json] = json.dumps(report.to_dict(), indent=1) + "\n"
        if self.html is not None:
            contents[self.html] = report.to_html()
        return contents

    def update(self, report: Report, is_current: Callable[[], bool]) -> None:
        """Write a report that a later one will replace."""
        for path, text in self._contents(report).items():
            if not _is_stream(path) and is_current():
                _replace(path, text)

    def save(self, report: Report) -> bool:
        """Write the last report. False if that has failed."""
        try:
            for path, text in self._contents(report).items():
                if _is_stream(path):
                    _write(path, text)
                    continue
                try:
                    _replace(path, text)
                except OSError:  # Its folder may be read-only, or it may be mounted, or on Windows be open elsewhere.
                    _write(path, text)
        except OSError as error:
            tell(f"cannot write the report: {error}")
            return False
        return True


def _is_stream(path: Path) -> bool:
    """Such as a pipe, or ``/dev/stdout``, which may lead to a file that the program writes to."""
    return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="replace")


def _replace(path: Path, text: str) -> None:
    path = path.resolve()  # A link stays a link.
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        _write(draft, text)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
