"""Run the trials of one check, one at a time and within its time limits."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from ipython_pickleviz.boundaries.core import rerun
from ipython_pickleviz.boundaries.core.budget import TimeBudget
from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.boundaries.core.own_hooks import OwnHooks
from ipython_pickleviz.boundaries.core.per_thread import PerThread
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.objects import roots
from ipython_pickleviz.report.facts import Outcome, Site
from ipython_pickleviz.trial.job import Figures, Job
from ipython_pickleviz.trial.locating.describe import shown
from ipython_pickleviz.trial.run import run_trial

is_unwatched = PerThread(False)


class TrialRunner:
    def __init__(self, listener: Listener, timeout: float, *, has_target: bool) -> None:
        self.budget = TimeBudget()
        self._listener, self._timeout, self._has_target = listener, timeout, has_target
        self._lock = threading.RLock()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Do one piece of our own work at a time, in a way that the program does not notice."""
        with self._lock, unwatched(), unnoticed_children(), self.budget.spending():
            try:
                yield
            finally:
                self._listener.show_progress(None)

    def run(self, site: Site, job: Job, figures: Figures, hooks: OwnHooks | None = None) -> Outcome:
        # Under fork, a trial only predicts what spawn would do. Unless the user wants to know, it gets little time.
        is_wanted = self._has_target or site.does.supposed or figures != "outline"
        if hooks is not None:
            job = replace(job, adapters=(hooks, *job.adapters))
        with self.working(), nullcontext() if hooks is None else hooks.replaying():
            seconds = self.budget.for_prediction() if site.action == "inherit" and not is_wanted else None
            script, unguarded = rerun.of_script(site, job)
            job = replace(
                job, timeout=self._timeout, asked=self._has_target, script=script, budget=seconds, figures=figures
            )
            for argument in job.arguments:
                roots.note(shown(argument))
            return rerun.with_missing_guard(run_trial(job, self._listener.show_progress), job, unguarded)


def unwatched() -> AbstractContextManager[None]:
    """Calls that this thread makes in here are our own, and so are not checked."""
    return is_unwatched.set_to(True)
