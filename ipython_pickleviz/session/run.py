"""One check, from its first crossing to its report. Every entry point makes one."""

from __future__ import annotations

import dataclasses
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ipython_pickleviz import plugins, real_time
from ipython_pickleviz.boundaries import hooks, postmortem
from ipython_pickleviz.boundaries.core import observing
from ipython_pickleviz.boundaries.core.libraries import libraries
from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.boundaries.core.runner import unwatched
from ipython_pickleviz.boundaries.core.shortening import Shortening
from ipython_pickleviz.boundaries.core.watcher import Options, Watcher, active_shortening
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.diagnosis.assemble import assemble
from ipython_pickleviz.diagnosis.blame import problems_of
from ipython_pickleviz.diagnosis.findings import message_of
from ipython_pickleviz.diagnosis.places import Places
from ipython_pickleviz.diagnosis.shares import shares_of
from ipython_pickleviz.diagnosis.silencing import remove_silenced
from ipython_pickleviz.known.types import known_types
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.recording import stacks
from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.render.progress import Progress
from ipython_pickleviz.render.words import printable
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.report.facts import Trial
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import Cost, Destination, ReportData, Unchecked
from ipython_pickleviz.report.observations import Observation, WorkerDied
from ipython_pickleviz.rules.registry import observations_in
from ipython_pickleviz.session import accounting, helper_file
from ipython_pickleviz.session.applying import with_proof
from ipython_pickleviz.session.baseline import read_baseline, write_baseline
from ipython_pickleviz.session.exploring import Explorer
from ipython_pickleviz.session.options import COMPARED, Settings
from ipython_pickleviz.session.public import Report, summary
from ipython_pickleviz.session.ranks import Ranks, WatchedRankFunction, command_for_rank
from ipython_pickleviz.session.shortened import warning_about_writes, what_was_left_out
from ipython_pickleviz.trial.run import forks

T = TypeVar("T")
_DOING = {
    "dump": "pickling",
    "lookup": "importing your modules as a worker would",
    "analysis": "finding paths and sizes",
    "compare": "comparing items with a worker's",
}


def _without_callers(work: Callable[[], T]) -> T:
    """Run ``work`` inside a generator, whose frame does not refer to its callers once it is suspended.

    A library may leave a traceback in a reference cycle. That would keep all our callers' frames alive, and with
    them the user's objects.
    """
    return next(work() for _ in range(1))


def _plugin_faults() -> list[Unchecked]:
    return [Unchecked(name, f"this plugin could not be loaded ({why})") for name, why in plugins.faults.items()]


def _is_death_by_sigterm(seen: Observation) -> bool:
    return isinstance(seen, WorkerDied) and seen.status in (-signal.SIGTERM, None)


def _workspace() -> Workspace:
    shell = running_shell()
    workspace = Workspace.for_script() if shell is None else History.of(shell).workspace()
    return dataclasses.replace(workspace, can_fork=forks())


class Run(Listener):
    """``show`` displays a report. With ``at_once``, a failure is shown when it is found, and not at the end."""

    outer: ClassVar[Any] = None
    """The run of the command around a whole notebook. Magics in its cells take its settings, and report to it."""

    def __init__(
        self,
        settings: Settings,
        variables: Callable[[], Mapping[str, object]],
        show: Callable[[Report], None] = lambda _: None,
        *,
        at_once: bool = False,
        past_loaders: bool = False,
        for_fix: bool = False,
    ) -> None:
        """A run ``for_fix`` compares each call's workers, as the program itself starts them, with this process."""
        if self.outer is not None:
            target, ignore = self.outer.settings.target, self.outer.settings.ignore
            settings = dataclasses.replace(
                settings, target=settings.target or target, ignore=(*settings.ignore, *ignore)
            )
        self.settings, self._variables, self._show, self._at_once = settings, variables, show, at_once
        self._baseline = None if settings.baseline is None else Path(settings.baseline).absolute()
        digests = None if self._baseline is None else read_baseline(self._baseline)
        options = Options(
            settings.target,
            settings.keep_going,
            settings.timeout,
            settings.sample,
            digests,
            compare=settings.items_to_compare or (COMPARED if for_fix else 0),
            compares_own_method=for_fix,
            past_loaders=past_loaders,
        )
        self.watcher = Watcher(options, self)
        self.watcher.comparisons.suggests_spawn = not for_fix
        if settings.batches:
            self.watcher.shortening = Shortening(settings.batches)
        self.inspection = False
        self.explains_earlier_error = False
        self.quiet = False
        self.speaks_of_batches = False
        """True for a cell or a block. Its healthy report would not show where ``--batches`` has ended it."""
        self.follower: Callable[[Run], None] | None = None
        """It hears of each change while the program runs."""
        self.is_terminated = False
        self.safe_only = False
        """Whether the repair is composed of safe fixes alone."""
        self.explained = False
        """True if the last error is one that the findings account for."""
        self.has_mistakes = False
        """True if a `# picklecheck: ignore[...]` comment names no known rule."""
        self._ending = threading.RLock()
        known_types(), libraries()  # gathered here, and not in each forked child
        self.destinations: tuple[Destination, ...] = ()
        self.costs: tuple[Cost, ...] = ()
        self.ranks = Ranks()
        self._progress, self._since = Progress(), 0.0
        self._built: tuple[object, ReportData, Report] | None = None
        self._root = Path()
        self._shown: object = None

    def start(self) -> None:
        if self.settings.batches and self.speaks_of_batches:
            self.say(warning_about_writes(self.settings.batches))
        self.watcher.looks_early = self.follower is not None
        hooks.open_watcher(self.watcher)
        self.on_trials_changed()

    def finish(self, error: BaseException | None = None) -> PickleCheckError | None:
        """Remove the hooks and check what is left. Returns the error that should take the place of the given one."""
        watcher = self.watcher
        hooks.close_watcher(watcher)
        if watcher.rank is None:  # The report follows.
            self.follower = None
        if watcher.shortening is not None:
            watcher.shortening.close()
        try:
            watcher.finish_watching(list(postmortem.chain(error)) if isinstance(error, Exception) else ())
            self.hear_from_ranks()
            if self.has_ended_program(error):
                error = None
            self._settle_stops(error)
            replaced = error is not None and self.account_for(error)
            if not isinstance(error, KeyboardInterrupt):
                watcher.run_deferred()
            if self.has_compared_nothing and not self.has_trouble_here():
                why = (
                    "" if watcher.comparisons.proofs else ": that takes a DataLoader with workers, a pool or a dataset"
                )
                watcher.note("", f"`--compare` has compared nothing{why}", limit=True)
            self._save_digests()
            self._note_shortening(has_failed=isinstance(error, Exception) and not self.explained)
            if not self.inspection:
                with watcher.contained("`share_with_workers.py`"):
                    helper_file.review(watcher)
        finally:
            watcher.deferred.clear()
            stop, watcher.stop = watcher.stop, None
            held, watcher.comparisons.held = watcher.comparisons.held, []
        for trial in watcher.trials if self.outer not in (None, self) and not self.inspection else ():
            self.outer.watcher.record(trial)
        if not replaced or (self.settings.keep_going and stop is None):
            return None
        report = self.report()
        stop = PickleCheckError(summary(report), report)
        vars(stop)["_held_calls"] = held
        return stop

    @property
    def has_compared_nothing(self) -> bool:
        """Although the user has asked for it. A rank leaves that to its parent."""
        is_asked = bool(self.settings.compare) and self.watcher.rank is None
        return is_asked and not self.watcher.comparisons.has_compared

    def has_ended_program(self, error: BaseException | None) -> bool:
        """Whether ``--batches`` has ended it. The program then counts as one that has ended well."""
        return self.watcher.shortening is not None and self.watcher.shortening.has_ended_program(error)

    def _note_shortening(self, *, has_failed: bool) -> None:
        shortening = self.watcher.shortening
        is_a_rank = self.watcher.rank is not None  # Its parent speaks for all.
        if shortening is None or is_a_rank or self.inspection or self.explains_earlier_error:
            return
        if text := what_was_left_out(shortening.so_far(), Places(_workspace()), has_failed=has_failed):
            self.watcher.note("", text)
            if shortening.ending is not None and self.speaks_of_batches:
                self.say(f"{text}.")

    def _settle_stops(self, error: BaseException | None) -> None:
        stopped = [number for number, trial in enumerate(self.watcher.trials) if observing.has_stopped(trial)]
        if self.inspection or self.explains_earlier_error or not stopped:
            return
        if error is None or (isinstance(error, SystemExit) and not error.code):
            for number in stopped:
                self.watcher.log.update(number, observing.with_stops_handled)
        else:
            stacks.remove_our_frames(error)

    def account_for(self, error: BaseException | None) -> bool:
        """Find what an error came from. True if our own error can stand for it."""
        self.explained, replaced = accounting.account_for(error, self.watcher)
        return replaced

    def _save_digests(self) -> None:
        digests = {key: value for trial in self.watcher.trials for key, value in trial.outcome.digests.items()}
        if self._baseline is not None and digests:
            try:
                write_baseline(self._baseline, digests)
            except (OSError, ValueError) as error:
                self.watcher.note(self._baseline.name, f"the baseline could not be saved: {error}")

    def report(self) -> Report:
        """The report on all that has crossed so far."""
        watcher = self.watcher
        state = (
            tuple(trial.times for trial in watcher.trials),
            watcher.log.updates,
            len(watcher.notes),
            len(watcher.comparisons.proofs),
            self.inspection,
            self.destinations,
        )
        if self._built is None or self._built[0] != state:
            workspace = _workspace()
            self._root = workspace.root
            notes = [*watcher.notes, *_plugin_faults()]
            data, identities = _without_callers(
                lambda: assemble(list(watcher.trials), notes, workspace, safe_only=self.safe_only)
            )
            data = self._inspected(data) if self.inspection else data
            if self._built is not None:
                earlier = self._built[1]
                data = dataclasses.replace(
                    data, verified=earlier.verified, compared=earlier.compared, comparison=earlier.comparison
                )
            if watcher.comparisons.proofs:
                comparison, compared = watcher.comparisons.summary()
                data = dataclasses.replace(data, compared=compared, comparison=comparison)
            data = with_proof(data, [trial.site.label for trial in watcher.trials])
            data = dataclasses.replace(data, verbose=self.settings.verbose)
            types = frozenset[str]().union(*(trial.outcome.types for trial in watcher.trials))
            self._built = state, data, Report(data, workspace.root, Explorer(data, identities, types))
        return self._built[2]

    def report_so_far(self) -> Report:
        """While the program runs, with what its ranks have found. It is never ``ok``."""
        workspace, others = _workspace(), self.ranks.of_others()
        trials = [*self.watcher.trials, *(trial for other in others for trial in other.trials)]
        notes = [*self.watcher.notes, *(note for other in others for note in other.notes)]
        if not self.is_terminated:
            notes.append(Unchecked("", "the program was still running when this report was written", limit=True))
        data, _ = _without_callers(lambda: assemble(trials, notes, workspace, safe_only=self.safe_only))
        return Report(dataclasses.replace(data, verbose=self.settings.verbose), workspace.root)

    def note_termination(self) -> None:
        self.is_terminated = True
        self.watcher.note("", "the program was sent SIGTERM, so its later calls may not have been reached", limit=True)

    def data(self) -> tuple[ReportData, Path]:
        """The same as plain data, and the folder from which its paths lead."""
        self.report()
        assert self._built is not None
        return self._built[1], self._root

    def _inspected(self, data: ReportData) -> ReportData:
        sent = [crossing for crossing in data.crossings if crossing.action != "return"]
        largest = max(sent, key=lambda crossing: crossing.size or 0, default=None)
        shares = shares_of(data.graph, largest.node) if largest and largest.size and largest.node is not None else ()
        costs = self.costs or data.costs
        return dataclasses.replace(data, inspection=True, destinations=self.destinations, shares=shares, costs=costs)

    def present(self, report: Report | None = None, show: Callable[[Report], None] | None = None) -> None:
        """Show the report, unless one with the same findings has been shown."""
        with self._ending:
            report = report or self.report()
            found = [(finding.rule, finding.stage, finding.path) for finding in report.findings]
            if found != self._shown:
                self._shown = found
                (show or self._show)(report)

    def has_trouble_here(self) -> bool:
        """Whether anything is wrong here, as opposed to under another start method. Cheap if nothing is."""
        watcher = self.watcher
        for trial in watcher.trials:
            here = (not trial.is_prediction(culprit) for culprit in trial.outcome.culprits)
            if any(here) or any(item.limit for item in trial.outcome.unchecked):
                return True
        return any(item.limit for item in watcher.notes)

    # What the watcher asks of its listener.

    def variables(self) -> Mapping[str, object]:
        return self._variables()

    def show_progress(self, phase: str | None) -> None:
        if phase is None:
            self._since = 0.0
            self._progress.close()
            return
        self._since = self._since or real_time.monotonic() - 0.5
        if (seconds := real_time.monotonic() - self._since) >= 1:
            self._progress.update(seconds, _DOING.get(phase, "loading it as a worker would"))

    def say(self, text: str) -> None:
        if not self.quiet:
            with suppress(AttributeError, OSError, ValueError):  # The program may have closed the stream.
                print(legible("picklecheck: " + printable(text, keep="\n"), sys.stderr), file=sys.stderr, flush=True)

    def say_at_once(self, trial: Trial, observation: Observation) -> None:
        for problem in problems_of(remove_silenced(trial, self.settings.ignore)[0]):
            if problem.culprit.observation is observation:
                self.say(message_of(problem, Places(_workspace())).replace("\n", "\n  "))

    def on_trials_changed(self) -> None:
        self.ranks.share(self.watcher)  # A rank is killed as soon as another fails, so this cannot wait.
        if (follower := self.follower) is not None:
            with unwatched(), unnoticed_children(), self.watcher.contained("the report so far"):
                follower(self)

    def observations_in(self, record: Record) -> list[Observation]:
        return observations_in(record)

    def without_silenced(self, trial: Trial) -> Trial:
        if self.is_terminated:  # A scheduler sends the signal to the workers too.
            trial = observing.without_observations(trial, _is_death_by_sigterm)
        trial, mistakes = remove_silenced(trial, self.settings.ignore)
        for place, text in mistakes.items():
            self.has_mistakes = True
            self.watcher.note(Places(_workspace()).of(place), text, limit=True)
        return trial

    def command_for_rank(self, command: list[str]) -> list[str]:
        return command_for_rank(command, self._folder_for_ranks())

    def hear_from_ranks(self) -> None:
        with self._ending:
            self.ranks.collect(self.watcher)

    def show_report_now(self) -> None:
        with self._ending:
            self.hear_from_ranks()
            self.present()

    def function_for_rank(self, function: Callable[..., object]) -> Callable[..., object]:
        return WatchedRankFunction(function, self._folder_for_ranks(), Run)

    def _folder_for_ranks(self) -> str:
        shortening = active_shortening()  # It may be that of an outer check.
        batches = None if shortening is None else shortening.batches
        settings = dataclasses.replace(self.settings, baseline=None, batches=batches)
        return self.ranks.folder_with(settings, self.follower, self.watcher)

    def error_to_stop_with(self) -> PickleCheckError:
        if self._at_once or self.settings.keep_going:  # the real call may hang
            self.present()
        report = self.report()
        return PickleCheckError(summary(report), report)
