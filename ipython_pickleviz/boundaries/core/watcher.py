"""What a library's hooks talk to: it has their calls checked, and stops a call that is sure to fail."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Literal

from ipython_pickleviz.boundaries.core.comparing import Comparisons, Describe
from ipython_pickleviz.boundaries.core.handling import may_be_handled
from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.boundaries.core.log import TrialLog
from ipython_pickleviz.boundaries.core.memory import CheckedCalls
from ipython_pickleviz.boundaries.core.naming import Scope, user_frames, user_stack
from ipython_pickleviz.boundaries.core.own_hooks import OwnHooks
from ipython_pickleviz.boundaries.core.runner import TrialRunner, is_unwatched
from ipython_pickleviz.boundaries.core.shortening import Shortening
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.report.facts import START_METHODS, Outcome, Place, Site, Trial
from ipython_pickleviz.report.model import Unchecked
from ipython_pickleviz.trial.job import Figures, Job
from ipython_pickleviz.trial.loading.module_state import is_unchanged
from ipython_pickleviz.trial.run import forks

Plan = tuple[Site, Job | None]
"""A crossing, and the trial that judges it; ``None`` where nothing leaves the process."""
Pickled = Literal["at the start", "as a task", "for a hash", "otherwise", "never"]
"""How the real call pickles its objects. ``going_first`` follows the first three ways."""
_QUOTED = 40
"""By so many characters an error's message is known again."""


@dataclass(eq=False)
class Postponed:
    """A call whose trial has been left, in whole or in part, until the real pickler has run."""

    log: TrialLog
    plans: Callable[[], Sequence[Plan]]
    stack: tuple[Place, ...]
    numbers: Sequence[int] = ()
    """Of the trials that left something out, if any."""
    hooks: OwnHooks | None = None
    describe: Describe | None = None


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
    """How many items to fetch in real workers and in this process."""
    compares_own_method: bool = False
    """Whether those workers start as the program's own do, whatever the target."""
    past_loaders: bool = False
    """Let a loader go on although it fails under the target, so that one run meets them all."""


@dataclass
class Watcher:
    """There is one for each checked cell, ``with`` block or script."""

    options: Options
    listener: Listener
    rank: int | None = None
    figures: Figures = "outline"
    """Which sizes and costs a trial measures. It is more than the outline where the user inspects an object."""
    traceback: list[tuple[FrameType, int]] | None = None
    """While an error is being explained, its frames take the place of the running ones."""
    deferred: dict[Hashable, Callable[[], Sequence[Plan]]] = field(default_factory=dict)
    """Checks to run at the end, unless their objects cross before that."""
    on_finish: dict[Hashable, Callable[[Watcher], None]] = field(default_factory=dict)
    """For workers that still run when the check ends: each reports what they have done so far."""
    on_look: dict[Hashable, Callable[[Watcher], None]] = field(default_factory=dict)
    """The same for workers that go on afterwards."""
    looks_early: bool = False
    """Whether to look at workers during a long epoch too, because findings are shown as they are found."""
    ended_with: Sequence[BaseException] = ()
    """While those report, the error that has ended the program, and those that are chained to it."""
    kept: dict[Hashable, object] = field(default_factory=dict)
    """What a library's hooks remember from one call to the next, for as long as this check lasts."""
    stop: PickleCheckError | None = None
    """The error that last stopped a call."""
    shortening: Shortening | None = None

    def __post_init__(self) -> None:
        self.pid = os.getpid()
        self.log = TrialLog(self.listener)
        self.trials, self.notes = self.log.trials, self.log.notes
        self.runner = TrialRunner(self.listener, self.options.timeout, has_target=self.options.target is not None)
        self.checked = CheckedCalls()
        self.comparisons = Comparisons(self.log, self.listener, self.options.compare, self.options.timeout)
        self.calls = Counter[str]()
        self._doubtful: dict[int, Outcome] = {}
        """For each trial that lists culprits only as unchecked, the outcome that has them."""
        self._postponed: dict[tuple[int, Pickled], Postponed] = {}
        """By thread, from the check of a call until the library gets to pickle for it."""

    def scope(self) -> Scope:
        return Scope.here(self.listener.variables(), self.traceback)

    def start_method(self, real: str) -> str:
        """The start method to judge by."""
        return self.options.target if self.options.target in START_METHODS else real

    def method_to_compare(self, real: str) -> str:
        return real if self.options.compares_own_method else self.start_method(real)

    def count_call(self, label: str, call: Describe) -> Describe:
        """Count a call, so that Apply can find it again. Returns ``call``, for ``cross``."""
        self.calls[label] += 1
        return call

    def meet(self, label: str, _probe: object = None) -> None:
        """Count a call of a plugin's library, whose results are not compared."""
        self.calls[label] += 1

    def run(
        self, plans: Sequence[Plan], keeps: Callable[[Outcome], bool] = bool, hooks: OwnHooks | None = None
    ) -> list[int]:
        """Run the trials, keep those whose outcome ``keeps`` accepts, and return their numbers."""
        numbers = []
        for site, job in plans:
            outcome = Outcome() if job is None else self.runner.run(site, job, self.figures, hooks)
            if keeps(outcome):
                numbers.append(self.record(Trial(site, self._without_doubtful(outcome))))
                self._keep_doubtful(numbers[-1], outcome)
        return numbers

    def _without_doubtful(self, outcome: Outcome) -> Outcome:
        """Leave it to the library to decide on those culprits. While its error is being explained, it has."""
        doubts = {culprit.doubt: culprit.chain[-1].path for culprit in outcome.culprits if culprit.doubt}
        if not doubts or self.traceback is not None:
            return outcome
        sure = tuple(culprit for culprit in outcome.culprits if not culprit.doubt)
        unchecked = (Unchecked(path, reason) for reason, path in doubts.items())
        return replace(outcome, culprits=sure, unchecked=(*outcome.unchecked, *unchecked))

    def _keep_doubtful(self, number: int, outcome: Outcome) -> None:
        if self.traceback is None and any(culprit.doubt for culprit in outcome.culprits):
            self._doubtful[number] = outcome

    def confirm_doubtful(self, errors: str) -> None:
        """Make findings of the doubtful culprits of a call, if the text of the real errors shows one of them."""
        for number, outcome in list(self._doubtful.items()):
            messages = (culprit.error.partition(": ")[2] for culprit in outcome.culprits if culprit.doubt)
            if any(message and message[:_QUOTED] in errors for message in messages):
                self._complete(number, self._doubtful.pop(number))

    def _complete(self, number: int, outcome: Outcome) -> int:
        """Give a trial a fuller outcome. If it cannot take that, new culprits get a trial of their own."""
        if self.log.complete(number, outcome) or not outcome.culprits:
            return number
        return self.log.add(Trial(self.trials[number].site, outcome))

    def record(self, trial: Trial) -> int:
        """Keep a trial that has been run, and return its number."""
        site = trial.site
        if site.rank is None:
            site = replace(site, rank=current_rank(self.rank))
        if site.started:
            site = replace(site, turn=self.calls[site.label] - 1)
        return self.log.add(replace(trial, site=site))

    def cross(
        self,
        plans: Callable[[], Sequence[Plan]],
        key: Hashable = None,
        anchors: Sequence[object] = (),
        if_failing: Callable[[], Sequence[Plan]] = tuple,
        like: Hashable = None,
        pickled: Pickled = "otherwise",
        call: Describe | None = None,
    ) -> list[int]:
        """Check a call, unless one with this key has been checked, and stop it if it is sure to fail.

        Once the time budget is spent, a call with the same ``like`` as an earlier one is examined only if it fails.
        With a target every call is checked, since the real call would not show the failure. ``call`` is for comparing
        its results.
        """
        __tracebackhide__ = True
        self.take_postponed(pickled)
        numbers = self.recall(key)
        if numbers is None and like is not None and self.options.target is None and self.runner.budget.is_spent:
            numbers = self.recall(like)
            if numbers is not None:
                self.note("", "to save time, later calls that send the same kinds of object were not checked")
        if numbers is None or self._will_stop(numbers):
            planned = plans()
            numbers = self._run_ahead(planned, pickled, call)
            if self.failed(numbers):
                hooks = None if self._will_stop(numbers) else self._own_hooks(pickled)
                numbers += self.run(if_failing(), hooks=hooks)
            if key is not None:
                self.checked.add(key, anchors, numbers)
            if like is not None:
                self.checked.add(like, (), numbers)
            self._prepare_for_apply(numbers, call)
            self.enforce(numbers)
            if call is not None:
                self.compare(planned, numbers, call)
        else:
            for number in numbers:
                self.log.count_again(number)
            if pickled == "as a task":
                self.postpone(pickled, Postponed(self.log, plans, self._stack_of_repeat(numbers), describe=call))
                if self.options.compare:
                    self.note("", "later tasks of the same function were not compared")
        return numbers

    def _prepare_for_apply(self, numbers: Sequence[int], call: Describe | None) -> None:
        if call is not None and (found := [number for number in numbers if self.trials[number].outcome.culprits]):
            with self.runner.working():
                self.comparisons.prepare_for_apply(found, call, self.shortening.batches if self.shortening else 0)

    def compare(self, plans: Sequence[Plan], numbers: Sequence[int], call: Describe) -> None:
        """For ``--compare``: compare a call that has workers, unless its trials show that it cannot work."""
        if not self.options.compare or not numbers or self.stopped(numbers):
            return
        site, job = plans[0]
        if job is not None and site.action in ("send", "inherit"):
            with self.runner.working():
                self.comparisons.compare(numbers[0], call, job.arguments[0])

    def _stack_of_repeat(self, numbers: Sequence[int]) -> tuple[Place, ...]:
        """Walking the stack takes longer than a small task, so a call from the line of its trial takes that one's."""
        earlier = self.trials[numbers[0]].site.stack if numbers else ()
        frame = next(user_frames(), None)
        if earlier and frame and (earlier[0].file, earlier[0].line) == (frame.f_code.co_filename, frame.f_lineno):
            return earlier
        return user_stack()

    def _own_hooks(self, pickled: Pickled) -> OwnHooks | None:
        """``None`` where a trial may run them: in a forked child, or where only the user's target asks for it."""
        if forks() or (pickled == "never" and self.options.target is not None):
            return None
        return OwnHooks(may_load=pickled != "as a task")

    def _run_ahead(self, plans: Sequence[Plan], pickled: Pickled, describe: Describe | None) -> list[int]:
        """Run the trials of a call that the library has yet to make."""
        hooks = self._own_hooks(pickled)
        numbers = self.run(plans, hooks=hooks)
        left_out = hooks is not None and hooks.left_out
        is_doubtful_task = pickled == "as a task" and any(number in self._doubtful for number in numbers)
        if not left_out and not is_doubtful_task:
            return numbers
        call = Postponed(self.log, lambda: plans, user_stack(), tuple(numbers), hooks, describe)
        if self._will_stop(numbers):  # The library will not run the hooks, so we may.
            return self.examine(call)
        if pickled not in ("otherwise", "never"):
            self.postpone(pickled, call)
        return numbers

    def postpone(self, pickled: Pickled, call: Postponed) -> None:
        self._postponed[threading.get_ident(), pickled] = call

    def take_postponed(self, pickled: Pickled) -> Postponed | None:
        return self._postponed.pop((threading.get_ident(), pickled), None)

    def examine(self, call: Postponed, hooks: OwnHooks | None = None) -> list[int]:
        """Run its trials, in place of those that left something out. Without ``hooks``, the user's own are run."""
        numbers = []
        for at, (site, job) in enumerate(call.plans()):
            outcome = Outcome() if job is None else self.runner.run(site, job, self.figures, hooks)
            if call.numbers:
                self._doubtful.pop(call.numbers[at], None)
                numbers.append(self._complete(call.numbers[at], outcome))
            elif outcome.culprits:
                numbers.append(self.record(Trial(replace(site, stack=call.stack), outcome)))
        if hooks is not None and not hooks.have_all_run and self._will_stop(numbers):
            return self.examine(call)  # The real pickler gave up before it had met them all.
        self._prepare_for_apply(numbers, call.describe)
        return numbers

    def recall(self, key: Hashable) -> list[int] | None:
        """The trials that were run for a key, unless a variable that workers read has changed since."""
        numbers = None if key is None else self.checked.trials_of(key)
        if numbers is None or not all(is_unchanged(self.trials[number].outcome.watched) for number in numbers):
            return None
        return numbers

    def failed(self, numbers: Sequence[int]) -> bool:
        return any(self.trials[number].fails for number in numbers)

    def stopped(self, numbers: Sequence[int]) -> bool:
        return any(self.trials[number].stops for number in numbers)

    def enforce(self, numbers: Sequence[int], *, regardless: bool = False) -> None:
        """Stop the call if these trials show that it will fail. ``regardless`` overrides ``keep_going``."""
        __tracebackhide__ = True
        if not self.stopped(numbers):
            return
        if regardless or not self._lets_it_go_on(numbers):
            self.stop = self.listener.error_to_stop_with()
            raise self.stop
        if self.options.keep_going:
            self.listener.error_to_stop_with()  # This shows the report, since the real call may hang.
        elif self._may_be_handled(numbers) and (trial := self.trials[numbers[0]]).times == 1:
            self.listener.say(f"`{trial.site.label}` will fail. It goes on, because your code may handle that error.")

    def _will_stop(self, numbers: Sequence[int]) -> bool:
        return self.stopped(numbers) and not self._lets_it_go_on(numbers)

    def _lets_it_go_on(self, numbers: Sequence[int]) -> bool:
        are_loaders = all(self.trials[number].site.does.fetches_items for number in numbers)
        return self.options.keep_going or (self.options.past_loaders and are_loaders) or self._may_be_handled(numbers)

    def _may_be_handled(self, numbers: Sequence[int]) -> bool:
        failing = (self.trials[number] for number in numbers if self.trials[number].stops)
        return all(may_be_handled(trial, has_target=self.options.target is not None) for trial in failing)

    def look_at_workers(self) -> None:
        with self.runner.working():
            for look in list(self.on_look.values()):
                look(self)

    def finish_watching(self, errors: Sequence[BaseException] = ()) -> None:
        self.ended_with = errors
        while self.on_finish:
            with self.runner.working(), self.contained("what the workers did"):
                self.on_finish.pop(next(iter(self.on_finish)))(self)
        self.kept.clear()
        self.on_look.clear()
        self._postponed.clear()
        self.ended_with = ()

    def run_deferred(self) -> None:
        while self.deferred:
            with self.contained("a loader that was not iterated"):
                self.run(self.deferred.pop(next(iter(self.deferred)))(), hooks=self._own_hooks("never"))

    def note(self, path: str, reason: str, *, limit: bool = False) -> None:
        """Say that something was not checked. With ``limit``, the report is then not ``ok``."""
        self.log.note(Unchecked(path, reason, limit))

    def fault(self, what: str, error: Exception) -> None:
        if os.environ.get("PICKLEVIZ_STRICT") and not isinstance(error, AttributeError):
            raise error
        self.note("", f"{what} could not be checked with this version ({reflect.error_text(error)})", limit=True)

    @contextmanager
    def contained(self, what: str) -> Iterator[None]:
        """Turn a fault of ours into a note in the report, so that the user's call goes on."""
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
"""The open watchers. Checks can be nested, and the innermost one gets the calls."""


def active() -> Watcher | None:
    """The watcher that a hook should use; ``None`` in a forked child, and for calls that are our own."""
    if not watchers or is_unwatched.value:
        return None
    watcher = watchers[-1]
    return watcher if watcher.pid == os.getpid() else None


def active_shortening() -> Shortening | None:
    """The ``--batches`` of a check also holds in the checks inside it."""
    if active() is None:
        return None
    return next((watcher.shortening for watcher in reversed(watchers) if watcher.shortening), None)
