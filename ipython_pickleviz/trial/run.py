"""The entry point of a trial: run a job in a forked child or in this process, and always return an outcome."""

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
from ipython_pickleviz.trial.examine import examine
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.guards.limits import TimeUp
from ipython_pickleviz.trial.job import Job
from ipython_pickleviz.trial.other_threads import ResizedContainers, user_threads_running
from ipython_pickleviz.trial.restarts import Tick, TrialError, run_forked
from ipython_pickleviz.trial.runners.inprocess import in_this_process


def forks() -> bool:
    """Whether trials run in a forked child."""
    return sys.platform == "linux" and os.path.isdir("/proc/self/fd") and not os.environ.get("PICKLECHECK_IN_PROCESS")


def run_trial(job: Job, tick: Tick = lambda _: None) -> Outcome:
    """Run the job, raising nothing but ``KeyboardInterrupt``. ``tick`` is called about twice a second."""
    try:
        with tempfile.TemporaryDirectory(prefix="picklecheck-", ignore_cleanup_errors=True) as scratch:
            return _run(job, scratch, tick)
    except TimeUp:
        reason = f"the check reached the time limit of {job.timeout:g} s"
    except Exception as error:
        reason = BY_A_THREAD if is_change(error) else _describe_own_fault(error)
    unchecked = Unchecked(job.arguments[0].path, reason, limit=True)
    return Outcome(unchecked=(unchecked,), graph=Graph((Node(0, "unchecked", job.label),)))


def _run(job: Job, scratch: str, tick: Tick) -> Outcome:
    lengths = Lengths([argument.value for argument in job.arguments] if user_threads_running() else [])
    if not forks():
        return _run_in_process(replace(job, adapters=(*job.adapters, ResizedContainers(lengths.changed))), scratch)
    outcome = run_forked(job, scratch, tick)
    # The child cannot see what this process's threads resized meanwhile, so a second child is told and judges that.
    if (changed := lengths.changed()) and not any(item.limit for item in outcome.unchecked):
        return run_forked(replace(job, adapters=(*job.adapters, ResizedContainers(changed.copy))), scratch, tick)
    return outcome


def _run_in_process(job: Job, scratch: str) -> Outcome:
    with in_this_process(job.timeout, scratch) as clock:
        outcome, leftovers = examine(job, clock, {}, scratch, isolated=False)
        with guard.refusing(scratch):  # Freeing the loaded copies runs their finalizers, which are user code too.
            leftovers.clear()
    return outcome


def _describe_own_fault(error: Exception) -> str:
    if os.environ.get("PICKLEVIZ_STRICT"):
        raise error
    what = str(error).strip().rpartition("\n")[2] if isinstance(error, TrialError) else reflect.error_text(error)
    return f"the check itself failed: {reflect.shorten(what, reflect.MESSAGE_LENGTH)}"
