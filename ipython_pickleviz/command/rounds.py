"""``--fix``: run, repair and run again. ``--diff``: the same edits as a patch."""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ipython_pickleviz.command.outcome import Outcome
from ipython_pickleviz.render.words import counted, finding_title, printable
from ipython_pickleviz.repair.files import planned
from ipython_pickleviz.report.codec import from_json
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.facts import FILE, START_METHODS
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import Finding, Repair, Unchecked
from ipython_pickleviz.session.applying import apply

ROUNDS = 3
_DIRECT = (FILE, "pickle", "dill", "cloudpickle", "deepcopy")
ROUND, SAFE_ONLY, START_BY = "--round", "--safe-only", "--start-by"
"""The command's options by which one run writes its outcome to a file, and has its workers start another way."""
OWN_METHOD = "own"
Changes = dict[Path, tuple[bytes | None, bytes]]


class RunError(Exception):
    """The program has ended in a way that leaves no report, or worse than before a repair."""


class Made(NamedTuple):
    undo: Callable[[], None]
    compared: str = ""


class Attempt(NamedTuple):
    """A run that has ended."""

    outcome: Outcome
    apply: Callable[[Repair], Made]
    cells: Callable[[Repair], Changes] = lambda _: {}

    def changes(self, repair: Repair) -> Changes:
        """The bytes of each file before and after. Nothing is written."""
        return planned(repair.files, self.outcome.folder) | self.cells(repair)


class Program(Protocol):
    def __call__(self, *, safe_only: bool, start_by: str = "") -> AbstractContextManager[Attempt]: ...


@dataclass
class Script:
    """Runs in a new process each time."""

    arguments: Sequence[str]
    stdout: Any

    @contextmanager
    def __call__(self, *, safe_only: bool, start_by: str = "") -> Iterator[Attempt]:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "outcome.json")
            own = [ROUND, str(file)]
            if safe_only:
                own.append(SAFE_ONLY)
            if start_by:
                own += [START_BY, start_by]
            command = [sys.executable, "-m", "ipython_pickleviz", *own, *self.arguments]
            status = subprocess.run(command, stdout=self.stdout, check=False).returncode
            if not file.exists():
                raise RunError(f"the program has ended with status {status}, before a report could be made")
            outcome = from_json(Outcome, json.loads(file.read_bytes()))
        if outcome.status == 130:
            raise KeyboardInterrupt
        yield Attempt(outcome, lambda repair: Made(apply(repair, outcome.folder).undo))


def say(text: str) -> None:
    print(legible(printable(f"picklecheck: {text}", keep="\n"), sys.stderr), file=sys.stderr, flush=True)


class _Round(NamedTuple):
    before: Outcome
    repair: Repair
    made: Made
    changes: Changes


@dataclass
class Fixer:
    program: Program
    safe_only: bool
    target: str | None = None
    is_script: bool = True
    """A notebook's repair is compared as it is applied. A script's is compared in the runs after it."""
    compared: list[str] = field(default_factory=list)
    """Why rounds were not kept, and what was compared on the files as they are left."""
    _rounds: list[_Round] = field(default_factory=list)
    _taken_back: list[str] = field(default_factory=list)

    @property
    def changes(self) -> Changes:
        """Of the rounds that were kept."""
        changes: Changes = {}
        for path, (before, after) in (item for kept in self._rounds for item in kept.changes.items()):
            changes[path] = changes.get(path, (before,))[0], after
        return changes

    def run(self) -> Outcome:
        """Returns the last run on the files as they are left."""
        outcome, may_repair = self._run_rounds(), not self.target
        while self._rounds and self.is_script:
            try:
                outcome = self._confirm(outcome, may_repair=may_repair)
                break
            except RunError as error:
                outcome, may_repair = self._take_back(error), False
        if self.is_script:
            self.compared.insert(0, outcome.data.compared)
            if any(map(_is_difference, outcome.data.findings)):
                self.compared.insert(0, "Workers gave other data than the main process.")
        else:
            self.compared = [kept.made.compared for kept in self._rounds]
        self.compared[:0] = self._taken_back
        data = outcome.data
        if not self._rounds or data.crossings or not _calls(self._rounds[-1].before):
            return outcome
        unreached = Unchecked("", "the last run did not reach the calls that were repaired", limit=True)
        return replace(outcome, data=replace(data, ok=False, unchecked=(*data.unchecked, unreached)))

    def _run_rounds(self) -> Outcome:
        while True:
            last = self._rounds[-1] if self._rounds else None
            try:
                with self.program(safe_only=self.safe_only, start_by=OWN_METHOD if last else "") as attempt:
                    after = _without_differences(attempt.outcome)
                    if last and (harm := _harm(last.before, last.repair, after)):
                        raise RunError(harm)
                    if last and _is_confirmed(last, after):
                        number = len(self._rounds)
                        say(f"round {number} has worked: the workers ran again, and the problem did not come back.")
                    following = self._repair(attempt)
            except RunError as error:
                if last is None:
                    raise
                return self._take_back(error)
            if following is None:
                return attempt.outcome
            self._rounds.append(following)

    def _take_back(self, error: RunError) -> Outcome:
        last = self._rounds.pop()
        last.made.undo()
        what = f"{len(self._rounds) + 1} was taken back: {str(error).rstrip('.')}."
        say(f"round {what}")
        self._taken_back.append(f"Round {what}")
        return last.before

    def _confirm(self, outcome: Outcome, *, may_repair: bool) -> Outcome:
        """Raise if real workers, started the program's way or the target's, give other data than their parent.

        Returns the run to report. With ``may_repair``, what only those workers bring to light gets a round too.
        """
        self._refuse_differences(outcome)
        self._refuse_unpicklable_arguments(outcome)
        method = self._other_method()
        if method is None:
            return outcome
        say(f"running it once more, with workers started by {method}.")
        known = {(finding.rule, finding.path) for finding in outcome.data.findings}
        with self.program(safe_only=self.safe_only, start_by=method) as attempt:
            real = attempt.outcome
            has_news = any(it.stage == "load" and (it.rule, it.path) not in known for it in real.data.findings)
            following = self._repair(attempt) if may_repair and has_news else None
        if following:
            self._rounds.append(following)
            return self._confirm(self._run_rounds(), may_repair=False)
        self._refuse_differences(real)
        for finding in real.data.findings:
            if finding.stage == "run" and finding.severity == "error" and (finding.rule, finding.path) not in known:
                raise RunError(f"under {method}: {finding.message}")
        if real.status and not real.explained and not outcome.status:
            raise RunError(f"under {method} the program then ended with status {real.status}")
        if self.target and real.failed and not outcome.failed:
            return real
        self.compared = [f"Under {method} it still fails." if real.status else f"It also ran under {method}."]
        self.compared.append(real.data.compared)
        return outcome

    def _refuse_differences(self, outcome: Outcome) -> None:
        """One that the program had before any repair stays a finding, and is no reason to undo."""
        earlier = {finding.path for finding in self._rounds[0].before.data.findings if _is_difference(finding)}
        for finding in filter(_is_difference, outcome.data.findings):
            if finding.path not in earlier:
                raise RunError(f"it would change your data. {finding.message}")

    def _refuse_unpicklable_arguments(self, outcome: Outcome) -> None:
        """A global that has become an argument is pickled with each task, also under fork, where the script worked."""
        for before in (kept.before for kept in self._rounds if "pass-to-workers" in kept.repair.fix_ids):
            known = {finding.path for finding in before.data.findings}
            has_got_further = len(outcome.data.crossings) > len(before.data.crossings)
            for finding in outcome.data.findings:
                is_new = finding.stage == "dump" and finding.severity == "error" and finding.path not in known
                if is_new and not has_got_further:
                    raise RunError(f"`{finding.path}` cannot be pickled, so make it in each worker instead")

    def _other_method(self) -> str | None:
        """The start method for which the program was repaired, unless that is this system's own."""
        repaired = (kept.before.data.findings[at] for kept in self._rounds for at in kept.repair.covers)
        method = self.target or ("spawn" if any(finding.elsewhere for finding in repaired) else None)
        is_other = method in START_METHODS and method in multiprocessing.get_all_start_methods()[1:]
        return method if is_other else None

    def _repair(self, attempt: Attempt) -> _Round | None:
        outcome, repair, number = attempt.outcome, attempt.outcome.data.repair, len(self._rounds) + 1
        if repair is None or not (repair.files or repair.cells):
            fixable = [it for it in outcome.data.findings if any(fix.files or fix.cells for fix in it.fixes)]
            if fixable and self.safe_only:
                say(f"{counted(len(fixable), 'finding')} can be fixed only with --review.")
            return None
        if number > ROUNDS:
            say(f"more can be fixed, but --fix stops after {ROUNDS} rounds. Run it again.")
            return None
        try:
            changes, made = attempt.changes(repair), attempt.apply(repair)
        except RepairConflictError as error:
            say(f"round {number} changed nothing: {error}.")
            self._taken_back.append(f"Round {number} changed nothing: {error}.")
            return None
        covered = (outcome.data.findings[at] for at in repair.covers)
        fixed = "".join(f"\n  repairs {finding.path} ({finding_title(finding)})" for finding in covered)
        notes = "".join(f"\n  {note}" for note in filter(None, (*repair.notes, made.compared)))
        print(file=sys.stderr)  # a progress bar may have left its line open
        how = "with safe fixes" if repair.safety == "safe" else "with fixes that you should review"
        say(f"round {number} edits {', '.join(map(near, changes))}, {how}:{fixed}{notes}")
        return _Round(outcome, repair, made, changes)


def near(path: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve())).as_posix()
    except ValueError:  # it is on another drive
        return path.as_posix()


def _is_difference(finding: Finding) -> bool:
    return finding.rule == "different-data"


def _without_differences(outcome: Outcome) -> Outcome:
    """They are judged last, since a later round may mend their cause."""
    findings = tuple(finding for finding in outcome.data.findings if not _is_difference(finding))
    return replace(outcome, data=replace(outcome.data, findings=findings))


def _harm(before: Outcome, repair: Repair, after: Outcome) -> str:
    """How a run is worse than the one before the repair. Further findings are not, since it may have got further."""
    if after.status and not after.explained:
        if not before.status:
            return f"the program ran before, and then ended with status {after.status}"
        new = {line[1:].strip() for line in repair.diff.splitlines() if line.startswith("+")}
        if not new.isdisjoint(set(after.lines) - set(before.lines)):
            return "the program then failed in the edited code"
        if _calls(after) < _calls(before):
            return "the program then failed before it got as far"
    left = {(finding.rule, finding.path, finding.stage) for finding in after.data.findings}
    covered = {(it.rule, it.path, it.stage) for at, it in enumerate(before.data.findings) if at in repair.covers}
    if covered <= left and not _are_others(before, after):
        return "its findings were all still there"
    for finding in _seen_in_workers(before, repair):  # such a fix changes the data, and has no other proof
        if _count_of(finding, after) >= _count_of(finding, before):
            return f"{finding.rule} was still there, at {finding.path}"
    if after.failed and not before.failed:
        return "the program had warnings before, and then an error"
    return ""


def _seen_in_workers(outcome: Outcome, repair: Repair) -> list[Finding]:
    """The findings of a repair that only running workers can show."""
    covered = (outcome.data.findings[at] for at in repair.covers)
    return [finding for finding in covered if finding.stage == "run"]


def _count_of(finding: Finding, outcome: Outcome) -> int:
    return sum(it.count for it in outcome.data.findings if (it.rule, it.path) == (finding.rule, finding.path))


def _is_confirmed(last: _Round, after: Outcome) -> bool:
    """Whether a round mends what workers were seen to do, and the next run has come far enough to show that."""
    ran_again = not after.status and not after.failed and _calls(last.before) <= _calls(after)
    return ran_again and bool(_seen_in_workers(last.before, last.repair))


def _calls(outcome: Outcome) -> set[str]:
    """Without direct dumps, which are seen only when they fail."""
    return {crossing.label for crossing in outcome.data.crossings if crossing.target not in _DIRECT}


def _are_others(before: Outcome, after: Outcome) -> bool:
    """Whether the findings of one name stand for other objects now, as when a second loader has the same variable."""
    places = [
        {(it.defined_at.rpartition(":")[0], it.name, it.count) for it in run.data.findings} for run in (before, after)
    ]
    return places[0] != places[1] or len(after.data.crossings) > len(before.data.crossings)
