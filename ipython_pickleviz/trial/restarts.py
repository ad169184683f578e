"""Run a trial in a forked child. If a hook crashes or hangs the child, start again and skip that hook."""

from __future__ import annotations

import ctypes
import signal
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.report.facts import Cause, Outcome
from ipython_pickleviz.trial.examine import examine
from ipython_pickleviz.trial.guards import sandbox
from ipython_pickleviz.trial.guards.limits import MAX_RESTARTS, Clock, Phase, TimeUp
from ipython_pickleviz.trial.job import FatalHooks, Job, timeout_message
from ipython_pickleviz.trial.loading import fresh
from ipython_pickleviz.trial.other_threads import user_threads_running
from ipython_pickleviz.trial.runners.forked import ChildDiedError, Pipe, run_in_child

Tick = Callable[[Phase], None]
_GRACE_SECONDS = 1.0
"""How long after its deadline a child that has not answered is killed."""
_REFORK_SECONDS = 10
"""For how long idle children are replaced. After that one is left to finish, since a hook may simply be sleeping."""


class TrialError(Exception):
    """The trial itself failed, through no fault of the user's objects."""


class _DeadlockError(Exception):
    """The child is idle, perhaps on a lock that another thread held at the fork and so will never release there."""


def run_forked(job: Job, scratch: str, tick: Tick) -> Outcome:
    """Raise ``TimeUp`` or ``TrialError`` where starting again cannot help."""
    fatal_hooks: dict[tuple[Phase, int], tuple[Cause, str]] = {}
    watchdog = _Watchdog(job.timeout)
    variables = {name: value for adapter in job.adapters for name, value in adapter.environment.items()}

    def attempt(clock: Clock) -> Any:
        work = partial(_examine_in_child, job, clock, fatal_hooks, scratch)
        return run_in_child(work, variables, partial(watchdog.check, clock), lambda: tick(clock.phase))

    timeouts = 0
    while len(fatal_hooks) <= MAX_RESTARTS:
        clock = Clock(job.timeout)
        try:
            result, looked_up = attempt(clock)
        except _DeadlockError:
            continue
        except ChildDiedError as error:
            message = f"it crashed Python, with {error}"
            if not clock.in_user_code:
                raise TrialError(message) from None
            fatal_hooks[clock.phase, clock.hook] = "crashed", message
        except TimeUp:
            timeouts += 1
            if not clock.in_user_code or timeouts > 2:
                raise
            fatal_hooks[clock.phase, clock.hook] = "over-limit", timeout_message(clock)
        else:
            fresh.remember(looked_up)
            if isinstance(result, Outcome):
                return result
            raise result
    raise TrialError(f"the objects' own code crashed it more than {MAX_RESTARTS} times, which is the limit")


def _examine_in_child(job: Job, clock: Clock, fatal_hooks: FatalHooks, scratch: str, pipe: Pipe) -> None:
    """Answer with the outcome or the error, and the look-ups that the parent should cache for later trials."""

    def time_up(*_: object) -> None:
        raise TimeUp

    def set_alarm(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))

    clock.fork_seconds = clock.seconds - clock.left
    cached = set(fresh.cache)
    result: Outcome | BaseException
    try:
        sandbox.enter(scratch, pipe.descriptor)
        for adapter in job.adapters:
            adapter.after_fork()
        signal.signal(signal.SIGALRM, time_up)
        clock.set_alarm = set_alarm
        clock.allow(job.timeout)
        result, _leftovers = examine(job, clock, fatal_hooks, scratch, isolated=True)
    except TimeUp as error:
        result = error
    except BaseException:
        result = TrialError(traceback.format_exc())
    set_alarm(0)
    pipe.answer((result, {key: value for key, value in fresh.cache.items() if key not in cached}))


class _Watchdog:
    """Gives up on a child that is past its deadline, or that has used no CPU time for a while."""

    def __init__(self, timeout: float) -> None:
        has_threads = threading.active_count() > 1
        self._refork_until = real_time.monotonic() + min(timeout, _REFORK_SECONDS) if has_threads else 0
        self._max_idle_seconds = 0.05 if user_threads_running() else 1  # Jupyter's own threads seldom hold a lock.
        self._last_reading, self._idle_since = (0, 0.0), 0.0

    def check(self, clock: Clock, child: int) -> None:
        if clock.left < -_GRACE_SECONDS:
            raise TimeUp
        if clock.phase != "lookup" and self._is_idle(child):  # During a look-up it waits for a new interpreter.
            raise _DeadlockError

    def _is_idle(self, child: int) -> bool:
        now, cpu_clock = real_time.monotonic(), ctypes.c_int()
        if now > self._refork_until or ctypes.CDLL(None).clock_getcpuclockid(child, ctypes.byref(cpu_clock)):
            return False
        if (reading := (child, time.clock_gettime(cpu_clock.value))) != self._last_reading:
            self._last_reading, self._idle_since = reading, now
        return now - self._idle_since > self._max_idle_seconds
