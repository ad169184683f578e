"""Collects the trials of one cell, ``with`` block or script, and stops a call that is sure to fail."""

from __future__ import annotations

import dataclasses
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Protocol

from ipython_pickleviz.boundaries.core import rerun
from ipython_pickleviz.boundaries.core.allowance import Allowance
from ipython_pickleviz.boundaries.core.memory import Memory
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.objects import reflect, roots
from ipython_pickleviz.proof.view import Probe
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.report.facts import START_METHODS, Culprit, Outcome, Site, Trial
from ipython_pickleviz.report.model import Unchecked
from ipython_pickleviz.trial.job import Figures, Job
from ipython_pickleviz.trial.loading.module_state import is_unchanged
from ipython_pickleviz.trial.locating.describe import shown
from ipython_pickleviz.trial.run import run_trial

Plan = tuple[Site, Job | None]
"""A crossing, and the trial that judges it; ``None`` where nothing leaves the process."""


@dataclass(frozen=True)
class Options:
    target: str | None = None
    keep_going: bool = False
    timeout: float = 30
    sample: int = 0
    """How many items to fetch from a loader that is not iterated, to try their way back."""
    baseline: Mapping[str, str] | None = None
    """Digests of an earlier run to compare fingerprints with; ``None`` to take no digests."""
    compare: int = 0
    """How many items to fetch in a real worker and in a copy of this process."""
    past_loaders: bool = False
    """Let a loader go on although it fails under the target, so that one run meets them all."""


class Listener(Protocol):
    """What the owner of a watcher does for it."""

    def variables(self) -> Mapping[str, object]:
        """The scope in which paths are evaluated."""

    def waiting(self, phase: str | None) -> None:
        """A trial is under way, or with ``None`` has ended."""

    def sifted(self, trial: Trial) -> Trial:
        """The trial, less what the user has silenced."""

    def recorded(self) -> None:
        """There is a new trial."""

    def follower(self, function: Callable[..., object]) -> Callable[..., object]:
        """A picklable stand-in for a rank's function, which watches the rank and reports back."""

    def followed(self, command: list[str]) -> list[str]:
        """The same for the command that starts a rank."""

    def last_words(self) -> None:
        """Show the report now, since this process is about to be killed."""

    def failing(self) -> PickleCheckError:
        """Show the report so far, and make the error that stops the call."""


@dataclass
class Watcher:
    options: Options
    listener: Listener
    rank: int | None = None
    figures: Figures = "outline"
    """More than that if the user has named the object, and waits for all that can be said of it."""
    traceback: list[tuple[FrameType, int]] | None = None
    """The frames that stand for the running ones while an error is being explained."""
    trials: list[Trial] = field(default_factory=list)
    notes: list[Unchecked] = field(default_factory=list)
    deferred: dict[Hashable, Callable[[], Sequence[Plan]]] = field(default_factory=dict)
    """Checks to run at the end, unless their objects cross before that."""
    compared: dict[str, None] = field(default_factory=dict)
    """A sentence for each comparison of items."""
    stop: PickleCheckError | None = None
    """The error that last stopped a call."""

    def __post_init__(self) -> None:
        self.pid = os.getpid()
        self.memory, self.allowance = Memory(), Allowance()
        self._lock = threading.RLock()
        self._numbers: dict[Hashable, int] = {}
        self.calls = Counter[str]()

    def scope(self) -> Scope:
        return Scope.here(self.listener.variables(), self.traceback)

    def start_method(self, real: str) -> str:
        """The start method to judge by."""
        return self.options.target if self.options.target in START_METHODS else real

    def meet(self, label: str, probe: Probe) -> None:
        """Count a call. If a repair is being compared, ``probe`` says what a worker gets from it."""
        self.calls[label] += 1

    def run(self, plans: Sequence[Plan], keeps: Callable[[Outcome], bool] = bool) -> list[int]:
        """Run the trials and keep them, or some. Returns their numbers."""
        numbers = []
        for site, job in plans:
            outcome = Outcome()
            if job is not None:
                with self.working():
                    outcome = self._judge(site, job)
            if keeps(outcome):
                numbers.append(self.record(Trial(site, outcome)))
        return numbers

    @contextmanager
    def working(self) -> Iterator[None]:
        """One piece of our own work at a time, which the program does not notice."""
        with self._lock, unwatched(), unnoticed_children(), self.allowance.spending():
            try:
                yield
            finally:
                self.listener.waiting(None)

    def _judge(self, site: Site, job: Job) -> Outcome:
        asked = self.options.target is not None
        in_passing = site.action == "inherit" and not asked and not site.does.supposed and self.figures == "outline"
        script, unguarded = rerun.of_script(site, job)
        budget = self.allowance.for_prediction() if in_passing else None
        job = dataclasses.replace(
            job, timeout=self.options.timeout, asked=asked, script=script, budget=budget, figures=self.figures
        )
        for argument in job.arguments:
            roots.note(shown(argument))
        return rerun.with_missing_guard(run_trial(job, self.listener.waiting), job, unguarded)

    def add(self, number: int, culprit: Culprit) -> None:
        """Give a trial a culprit that was found in another way."""
        trial = self.trials[number]
        outcome = dataclasses.replace(trial.outcome, culprits=(*trial.outcome.culprits, culprit))
        self.trials[number] = self.listener.sifted(dataclasses.replace(trial, outcome=outcome))
        self.listener.recorded()

    def record(self, trial: Trial) -> int:
        """Keep a trial, or count it with an earlier one from the same line that found the same."""
        site = (
            trial.site if trial.site.rank is not None else dataclasses.replace(trial.site, rank=current_rank(self.rank))
        )
        site = dataclasses.replace(site, turn=self.calls[site.label] - 1) if site.started else site
        found = frozenset((c.stage, c.cause, c.chain[-1].path, c.chain[-1].type) for c in trial.outcome.culprits)
        with self._lock:
            key = site.label, site.action, site.target, site.stack[:1], site.owner, site.rank, found
            number = self._numbers.setdefault(
                (key, trial.outcome.unchecked, trial.outcome.provided, trial.outcome.watched), len(self.trials)
            )
            if number == len(self.trials):
                self.trials.append(self.listener.sifted(dataclasses.replace(trial, site=site)))
                self.listener.recorded()
            else:
                self._count(number)
            return number

    def _count(self, number: int) -> None:
        self.trials[number] = dataclasses.replace(self.trials[number], times=self.trials[number].times + 1)

    def cross(
        self,
        plans: Callable[[], Sequence[Plan]],
        key: Hashable = None,
        anchors: Sequence[object] = (),
        if_failing: Callable[[], Sequence[Plan]] = tuple,
        like: Hashable = None,
    ) -> list[int]:
        """Judge a crossing, unless one with this key has been, and stop the call if it is sure to fail.

        Once the allowance is spent, one that is ``like`` an earlier one is let go, and examined only if it fails.
        Under a target none is, since the real call would not show a failure.
        """
        __tracebackhide__ = True
        numbers = self.recall(key)
        if numbers is None and like is not None and self.options.target is None and self.allowance.is_spent:
            numbers = self.recall(like)
            if numbers is not None:
                self.note("", "calls that were like an earlier one were not checked again")
        if numbers is None or (self.stopped(numbers) and not self._goes_on(numbers)):
            numbers = self.run(plans())
            if self.failed(numbers):
                numbers += self.run(if_failing())
            if key is not None:
                self.memory.note(key, anchors, numbers)
            if like is not None:
                self.memory.note(like, (), numbers)
            self.enforce(numbers)
        else:
            for number in numbers:
                self._count(number)
        return numbers

    def recall(self, key: Hashable) -> list[int] | None:
        """The trials that were run for a key, unless a variable that workers read has changed since."""
        numbers = None if key is None else self.memory.recall(key)
        return numbers if all(is_unchanged(self.trials[at].outcome.watched) for at in numbers or ()) else None

    def failed(self, numbers: Sequence[int]) -> bool:
        return any(self.trials[number].fails for number in numbers)

    def stopped(self, numbers: Sequence[int]) -> bool:
        return any(self.trials[number].stops for number in numbers)

    def enforce(self, numbers: Sequence[int], *, regardless: bool = False) -> None:
        """``regardless`` is for a call that could only hang."""
        __tracebackhide__ = True
        if self.stopped(numbers) and (regardless or not self._goes_on(numbers)):
            self.stop = self.listener.failing()
            raise self.stop
        if self.stopped(numbers) and self.options.keep_going:
            self.listener.failing()  # the real call may hang, so the report cannot wait for the end

    def _goes_on(self, numbers: Sequence[int]) -> bool:
        loaders = all(self.trials[number].site.does.fetches_items for number in numbers)
        return self.options.keep_going or (self.options.past_loaders and loaders)

    def run_deferred(self) -> None:
        while self.deferred:
            with self.contained("a loader that was not iterated"):
                self.run(self.deferred.pop(next(iter(self.deferred)))())

    def note(self, path: str, reason: str, *, limit: bool = False) -> None:
        if (item := Unchecked(path, reason, limit)) not in self.notes and len(self.notes) < 100:
            self.notes.append(item)

    def fault(self, what: str, error: Exception) -> None:
        if os.environ.get("PICKLEVIZ_STRICT") and not isinstance(error, AttributeError):
            raise error
        self.note("", f"{what} could not be checked with this version ({reflect.error_text(error)})", limit=True)

    @contextmanager
    def contained(self, what: str) -> Iterator[None]:
        """A fault in here costs the check, and never the user's call."""
        __tracebackhide__ = True
        try:
            yield
        except PickleCheckError:
            raise
        except Exception as error:
            self.fault(what, error)


def current_rank(default: int | None) -> int | None:
    """The rank that a launcher or a process group has given this process."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and getattr(distributed, "is_initialized", bool)():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if default is None and rank.isdecimal() and "WORLD_SIZE" in os.environ else default


watchers: list[Watcher] = []
"""Those that are open; the last one hears of crossings."""
_state = threading.local()


def active() -> Watcher | None:
    """The watcher to tell, unless this is a forked child or a trial is running."""
    watcher = watchers[-1] if watchers else None
    return watcher if watcher and watcher.pid == os.getpid() and not getattr(_state, "busy", False) else None


@contextmanager
def unwatched() -> Iterator[None]:
    """What this thread does in here is our own doing, and no crossing of the user's."""
    before, _state.busy = getattr(_state, "busy", False), True
    try:
        yield
    finally:
        _state.busy = before
