"""While the program runs, print each finding when it is found, and keep the report files current."""

from __future__ import annotations

import textwrap
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ipython_pickleviz.boundaries.core.watcher import current_rank
from ipython_pickleviz.command.output import ReportFiles, tell
from ipython_pickleviz.diagnosis.assemble import MAX_CROSSINGS, MAX_FINDINGS
from ipython_pickleviz.diagnosis.blame import problems_of
from ipython_pickleviz.report.facts import Problem, Trial
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.session.run import Run


@dataclass
class Follower:
    files: ReportFiles
    is_round_of_fix: bool = False
    _printed: set[Hashable] = field(default_factory=set)
    _written: Hashable = None
    _has_complained: bool = False
    _lock: Any = field(default_factory=threading.RLock)

    def __reduce__(self) -> tuple[Any, ...]:
        """A rank gets one that starts afresh."""
        return Follower, (self.files, self.is_round_of_fix)

    def __call__(self, run: Run) -> None:
        with self._lock:
            trials = list(run.watcher.trials)
            found = [(trial, problem) for trial in trials if trial.outcome.culprits for problem in problems_of(trial)]
            # Making a report takes a moment, so a call that it would not list is no reason for one.
            state = frozenset(_key(problem) for _, problem in found), min(len(trials), MAX_CROSSINGS), run.is_terminated
            if self.files and state != self._written:
                self._written = state
                self._write(run)
            for trial, problem in found:
                self._print(trial, problem, run)

    def _write(self, run: Run) -> None:
        try:
            self.files.update(run.report_so_far(), run.ranks.is_awaited)
        except OSError as error:
            self._written = None
            if not self._has_complained:
                self._has_complained = True
                tell(f"cannot keep the report current: {error}")

    def _print(self, trial: Trial, problem: Problem, run: Run) -> None:
        rule, rank = RULES[problem.rule], trial.site.rank
        is_ours = rank is None or rank == current_rank(run.watcher.rank)  # A rank has printed its own.
        is_new = _key(problem) not in self._printed and len(self._printed) < MAX_FINDINGS
        if problem.elsewhere or rule.is_remark or not (is_ours and is_new):
            return
        if self.is_round_of_fix and rule.id == "different-data":  # It is judged last: a round may mend its cause.
            return
        self._printed.add(_key(problem))
        where = "" if rank is None else f" on rank {rank}"
        lines = [f"found{where} ({problem.severity}): {rule.title}: {problem.blamed.path}"]
        if problem.severity != "error":  # After an error, the whole report usually follows at once.
            lines += textwrap.wrap(rule.message(problem), 100, initial_indent="  ", subsequent_indent="  ")
        tell("\n".join(lines))


def _key(problem: Problem) -> Hashable:
    return problem.rule, problem.blamed.path, problem.severity, problem.elsewhere
