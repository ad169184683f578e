"""The command with which a report ends: the user's own, changed so that it repairs."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ipython_pickleviz.api import Report
from ipython_pickleviz.command import output
from ipython_pickleviz.render.steps import IN_COMMAND, NextSteps
from ipython_pickleviz.render.words import has_edits

_LEFT_OUT = ("--fix", "--review", "--diff", "--exit-zero", "--verbose")


@dataclass(frozen=True)
class FixCommand:
    launcher: Sequence[str]
    options: Sequence[str]
    program: Sequence[str]

    @classmethod
    def of(cls, options: Sequence[str], program: Sequence[str]) -> FixCommand:
        """Call it before the program runs, since that replaces ``sys.argv``."""
        as_module = Path(sys.argv[0]).name == "__main__.py"  # Then `picklecheck` may not be on the path.
        launcher = [sys.orig_argv[0], "-m", "ipython_pickleviz"] if as_module else ["picklecheck"]
        looks_like_option = bool(program) and program[0].startswith("-") and program[0] != "-m"
        return cls(launcher, tuple(options), ("--", *program) if looks_like_option else tuple(program))

    def show(self, report: Report) -> None:
        output.show(report, self._steps(report))

    def _steps(self, report: Report) -> NextSteps:
        if "--fix" not in self.options:
            repair = report.repair
            return replace(IN_COMMAND, repair=self._text(review=repair.safety != "safe")) if repair else IN_COMMAND
        if "--review" in self.options:  # It would do the same again.
            return IN_COMMAND
        left = tuple(index for index, finding in enumerate(report.findings) if has_edits(finding))
        return replace(IN_COMMAND, repair=self._text(review=True), covers=left)

    def _text(self, *, review: bool) -> str:
        fix = ["--fix", "--review"] if review else ["--fix"]
        words = [*self.launcher, *fix, *(word for word in self.options if word not in _LEFT_OUT), *self.program]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
