"""How one run of a program under the command has ended."""

from __future__ import annotations

import re
import traceback
from dataclasses import dataclass
from pathlib import Path

from ipython_pickleviz.boundaries import postmortem
from ipython_pickleviz.report.model import ReportData
from ipython_pickleviz.session.run import Run

_FRAME = re.compile(r'^\s*File "(.+)", line \d+.*\n\s*(.+)', re.MULTILINE)


class UsageError(ValueError):
    """One line, and the status 2."""


@dataclass(frozen=True)
class Outcome:
    data: ReportData
    root: str
    """The folder from which the repair's paths lead."""
    status: int = 0
    """The program's own."""
    explained: bool = False
    """True if it has ended for a reason that the report gives."""
    lines: tuple[str, ...] = ()
    """The source lines in the traceback of any other error."""
    has_mistakes: bool = False
    has_compared_nothing: bool = False
    """Although ``--compare`` was given."""

    @classmethod
    def of(cls, run: Run, error: BaseException | None, status: int) -> Outcome:
        data, root = run.data()
        failed = any(finding.severity == "error" for finding in data.findings)
        explained = failed and error is not None and (run.explained or postmortem.is_ours_to_explain(error))
        text = "".join(traceback.format_exception(error)) if isinstance(error, Exception) and not explained else ""
        lines = tuple(line.strip() for _, line in _FRAME.findall(text))
        return cls(data, str(root), status, explained, lines, run.has_mistakes, run.has_compared_nothing)

    @property
    def folder(self) -> Path:
        return Path(self.root)

    @property
    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.data.findings)

    def is_clean(self, *, strict: bool) -> bool:
        return self.data.ok and not self._is_refused(strict=strict) and not self.status

    def exit_status(self, *, strict: bool, exit_zero: bool) -> int:
        if self.has_mistakes:
            return 2
        if self._is_refused(strict=strict) and not exit_zero:
            return 1
        return self.status or int(self.has_compared_nothing and not exit_zero)

    def _is_refused(self, *, strict: bool) -> bool:
        """What would fail only under another start method is left to ``--target``, and an update is only offered."""
        warnings = [it for it in self.data.findings if not it.elsewhere and it.rule != "outdated-helper"]
        return self.failed or (strict and bool(warnings))
