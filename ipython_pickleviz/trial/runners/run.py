"""The way in: run a job, and always come back with facts."""

from __future__ import annotations

import os
import sys
import tempfile
from dataclasses import replace

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.lengths import Lengths
from ipython_pickleviz.objects.resizing import BY_A_THREAD, is_change
from ipython_pickleviz.report.facts import Outcome
from ipython_pickleviz.report.model import Graph, Node, Unchecked
from ipython_pickleviz.trial.guards.limits import TimeUp
from ipython_pickleviz.trial.job import Job
from ipython_pickleviz.trial.runners.forked import Tick, TrialError, run_forked
from ipython_pickleviz.trial.runners.inprocess import run_in_process
from ipython_pickleviz.trial.runners.other_threads import Resized, has_company


def forks() -> bool:
    """Whether trials run in a forked child."""
    return sys.platform == "linux" and os.path.isdir("/proc/self/fd") and not os.environ.get("PICKLECHECK_IN_PROCESS")


def run_trial(job: Job, tick: Tick = lambda _: None) -> Outcome:
    """Raises nothing but ``KeyboardInterrupt``. ``tick`` is called about twice a second."""
    try:
        with tempfile.TemporaryDirectory(prefix="picklecheck-", ignore_cleanup_errors=True) as scratch:
            return _run_watched(job, scratch, tick)
    except TimeUp:
        reason = f"the check reached the time limit of {job.timeout:g} s"
    except Exception as error:
        reason = BY_A_THREAD if is_change(error) else _fault(error)
    unchecked = Unchecked(job.arguments[0].path, reason, limit=True)
    return Outcome(unchecked=(unchecked,), graph=Graph((Node(0, "unchecked", job.label),)))


def _run_watched(job: Job, scratch: str, tick: Tick) -> Outcome:
    """A forked child has no other thread. If a container changes here meanwhile, a second one says if that matters."""
    lengths = Lengths([argument.value for argument in job.arguments] if has_company() else [])
    if not forks():
        return run_in_process(replace(job, adapters=(*job.adapters, Resized(lengths.changed))), scratch)
    outcome = run_forked(job, scratch, tick)
    if (changed := lengths.changed()) and not any(item.limit for item in outcome.unchecked):
        return run_forked(replace(job, adapters=(*job.adapters, Resized(changed.copy))), scratch, tick)
    return outcome


def _fault(error: Exception) -> str:
    if os.environ.get("PICKLEVIZ_STRICT"):
        raise error
    what = str(error).strip().rpartition("\n")[2] if isinstance(error, TrialError) else reflect.error_text(error)
    return f"the check itself failed: {reflect.shorten(what, reflect.MESSAGE_LENGTH)}"
