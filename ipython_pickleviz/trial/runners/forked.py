"""Run a trial in a forked child, which contains hooks that mutate, hang or crash."""

from __future__ import annotations

import os
import pickle
import random
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from ipython_pickleviz.report.facts import Cause, Outcome
from ipython_pickleviz.trial.examine import examine
from ipython_pickleviz.trial.guards import sandbox
from ipython_pickleviz.trial.guards.limits import MAX_RESTARTS, Clock, Phase, TimeUp
from ipython_pickleviz.trial.job import Job, Verdicts, overtime
from ipython_pickleviz.trial.loading import fresh
from ipython_pickleviz.trial.runners.stalls import Stalls

Tick = Callable[[Phase], None]
_GRACE = 1.0
"""Seconds past its deadline after which a child that has not answered is killed."""
_FORK_TRIES = 100
_HEADER = 8
_forking = threading.Lock()
"""A fork changes the environment and the warning filters and puts them back, which two cannot do at once."""


def _renew_lock() -> None:
    global _forking
    _forking = threading.Lock()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_renew_lock)


class TrialError(Exception):
    """The trial itself failed, through no fault of an object's."""


@dataclass(frozen=True)
class _Death:
    cause: Cause | None
    """``None`` if it has stalled, perhaps on a lock that another thread held at the fork."""
    message: str = ""


def run_forked(job: Job, scratch: str, tick: Tick) -> Outcome:
    """Start again after each death, passing over the hook that caused it. Raises ``TimeUp`` if that cannot help."""
    verdicts: dict[tuple[Phase, int], tuple[Cause, str]] = {}
    stalls = Stalls(job.timeout)
    overruns = 0
    while len(verdicts) <= MAX_RESTARTS:
        clock = Clock(job.timeout)
        answer = _supervise(job, clock, verdicts, scratch, tick, stalls)
        if isinstance(answer, Outcome):
            return answer
        if answer.cause is None:
            continue
        overruns += answer.cause == "over-limit"
        if not clock.hook and clock.phase != "load":
            raise TimeUp if answer.cause == "over-limit" else TrialError(answer.message)
        if overruns > 2:
            raise TimeUp
        verdicts[clock.phase, clock.hook] = answer.cause, answer.message
    raise TrialError(f"the objects' own code crashed it more than {MAX_RESTARTS} times, which is the limit")


def _supervise(
    job: Job, clock: Clock, verdicts: Verdicts, scratch: str, tick: Tick, stalls: Stalls
) -> Outcome | _Death:
    reader, writer = os.pipe()
    parent, child = os.getpid(), 0
    try:
        try:
            variables = {name: value for adapter in job.adapters for name, value in adapter.environment.items()}
            with _forking, environment(variables), _interrupt_afterwards():
                child = fork()
                if not child:
                    _be_child(job, clock, verdicts, scratch, writer)
        finally:
            if os.getpid() != parent:  # interrupted between the fork and the child's own `try`
                os._exit(1)
            os.close(writer)
        answer = _listen(child, reader, clock, tick, stalls)
    finally:
        os.close(reader)
        status = end(child) if child else 0
    if answer is None:
        code = os.waitstatus_to_exitcode(status)
        how = f"with {signal.Signals(-code).name}" if -code in signal.valid_signals() else f"with status {code}"
        return _Death("crashed", f"it ended the interpreter {how}")
    return answer


@contextmanager
def _interrupt_afterwards() -> Iterator[None]:
    """Python drops a ``KeyboardInterrupt`` that is raised in one of the callbacks of a fork."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    heard: list[object] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            signal.raise_signal(signal.SIGINT)


def fork() -> int:
    """Like ``os.fork``, with no warning and no new seed."""
    # Python 3.12 and JAX warn of threads; a child that deadlocks is replaced. `catch_warnings` would make the
    # program show again each warning that it has shown once.
    filters: Any = warnings.filters
    filters.insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        state = random.getstate()
        child = _fork_when_allowed()
    finally:
        filters.remove(ignore)
    if not child:
        random.setstate(state)  # Python reseeds it in a child, which must see the objects as they are
    return child


def _fork_when_allowed() -> int:
    """filelock forbids a fork while another thread is in the middle of one."""
    for _ in range(_FORK_TRIES):
        with suppress(RuntimeError):
            return os.fork()
        time.sleep(0.02)
    return os.fork()


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _listen(child: int, reader: int, clock: Clock, tick: Tick, stalls: Stalls) -> Outcome | _Death | None:
    """The child's answer, why it must die, or ``None`` if it has died."""
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    data = bytearray()
    ticked = time.monotonic()
    while len(data) < _HEADER or len(data) < _HEADER + int.from_bytes(data[:_HEADER], "big"):
        if poller.poll(25):
            if not (chunk := os.read(reader, 1 << 20)):
                return None
            data += chunk
        elif clock.left < -_GRACE:
            return _Death("over-limit", overtime(clock))
        elif clock.phase != "lookup" and stalls.is_stalled(child):  # a look-up waits for another process
            return _Death(None)
        elif time.monotonic() - ticked >= 0.5:
            ticked = time.monotonic()
            tick(clock.phase)
    answer, looked_up = pickle.loads(data[_HEADER:])
    if len(fresh.cache) > fresh.MAX_CACHED:
        fresh.cache.clear()
    fresh.cache.update(looked_up)
    if isinstance(answer, Outcome):
        return answer
    raise answer


def end(child: int) -> int:
    """Kill the child and whatever it started, and return its status."""
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(child, signal.SIGKILL)
    try:
        return os.waitpid(child, 0)[1]
    except ChildProcessError:  # the program ignores SIGCHLD, or reaps for itself
        return 0


def _be_child(job: Job, clock: Clock, verdicts: Verdicts, scratch: str, writer: int) -> NoReturn:
    def time_up(*_: object) -> None:
        raise TimeUp

    def set_alarm(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))

    try:
        clock.forking = clock.seconds - clock.left
        known, me = set(fresh.cache), os.getpid()
        answer: Outcome | BaseException
        try:
            sandbox.enter(scratch, writer)
            for adapter in job.adapters:
                adapter.forked()
            signal.signal(signal.SIGALRM, time_up)
            clock.set_alarm = set_alarm
            clock.allow(job.timeout)
            answer, _leftovers = examine(job, clock, verdicts, scratch, isolated=True)
        except TimeUp as error:
            answer = error
        except BaseException:
            answer = TrialError(traceback.format_exc())
        set_alarm(0)
        data = pickle.dumps((answer, {key: value for key, value in fresh.cache.items() if key not in known}))
        unsent = memoryview(len(data).to_bytes(_HEADER, "big") + data)
        while unsent and os.getpid() == me:  # a hook may have forked
            unsent = unsent[os.write(writer, unsent) :]
        os._exit(0)  # here, where nothing has been freed and no finalizer has run
    finally:
        os._exit(1)
