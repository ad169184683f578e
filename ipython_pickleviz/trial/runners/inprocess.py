"""Run a trial in this process, where fork is missing or unsafe. Hooks can then change their objects."""

from __future__ import annotations

import ctypes
import math
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ipython_pickleviz.report.facts import Outcome
from ipython_pickleviz.trial.examine import examine
from ipython_pickleviz.trial.guards import guard, onethread
from ipython_pickleviz.trial.guards.limits import Clock, TimeUp
from ipython_pickleviz.trial.job import Job

_one_at_a_time = threading.RLock()
"""A trial changes settings of the process and puts them back, which two cannot do at once."""


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


def run_in_process(job: Job, scratch: str) -> Outcome:
    turn = _one_at_a_time
    if not turn.acquire(timeout=min(job.timeout, threading.TIMEOUT_MAX)):
        raise TimeUp
    try:
        return _run(job, scratch)
    finally:
        turn.release()


def _run(job: Job, scratch: str) -> Outcome:
    clock = Clock(job.timeout)
    with _undisturbed(scratch), _alarm(clock), _bounded_waits(clock):
        clock.allow(job.timeout)
        outcome, leftovers = examine(job, clock, {}, scratch, isolated=False)
        with guard.refusing(scratch):  # the copies' finalizers are users' code too
            leftovers.clear()
    return outcome


@contextmanager
def _undisturbed(scratch: str) -> Iterator[None]:
    """Keep hooks from printing, warning, leaving temporary files or advancing the global random generator."""
    before = random.getstate(), sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        with onethread.Here() as here, onethread.silenced(here), onethread.temporary_files_in(scratch, here):
            yield
    finally:
        state, sys.dont_write_bytecode = before
        random.setstate(state)


@contextmanager
def _bounded_waits(clock: Clock) -> Iterator[None]:
    """End an ``Event.wait()`` or a ``Queue.get()``, which nothing interrupts on Windows or off the main thread."""
    real = threading.Condition.wait

    def wait(condition: threading.Condition, timeout: float | None = None) -> bool:
        if not here or (timeout is not None and timeout < clock.left):
            return real(condition, timeout)
        if real(condition, min(max(clock.left, 0), threading.TIMEOUT_MAX)):
            return True
        clock.set_alarm(math.inf)
        raise TimeUp

    with onethread.Here() as here:
        threading.Condition.wait = wait  # type: ignore[method-assign,assignment]
        try:
            yield
        finally:
            threading.Condition.wait = real  # type: ignore[method-assign]


@contextmanager
def _alarm(clock: Clock) -> Iterator[None]:
    """Has a thread keep the time, since the process's own timer may be in use, and Windows has none."""
    done, due = threading.Event(), [float("inf")]

    def watch() -> None:
        while not done.wait(0.05):
            if time.monotonic() > due[0]:
                due[0] = float("inf")
                ring()

    def set_alarm(seconds: float) -> None:
        due[0] = time.monotonic() + seconds

    clock.set_alarm = set_alarm
    with _by_signal() if threading.current_thread() is threading.main_thread() else _by_exception() as ring:
        watcher = threading.Thread(target=watch, name="picklecheck-timer", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


@contextmanager
def _by_signal() -> Iterator[Callable[[], None]]:
    """Also ends a sleep. A signal that is not ours goes to its own handler."""
    number, thread, rung = getattr(signal, "SIGALRM", signal.SIGINT), threading.get_ident(), threading.Event()

    def handle(*arguments: Any) -> None:
        if rung.is_set():
            rung.clear()
            raise TimeUp
        if callable(before):
            before(*arguments)

    def ring() -> None:
        rung.set()
        signal.raise_signal(number) if sys.platform == "win32" else signal.pthread_kill(thread, number)

    before = signal.signal(number, handle)
    try:
        yield ring
    finally:
        signal.signal(number, before if before is not None else signal.SIG_DFL)


@contextmanager
def _by_exception() -> Iterator[Callable[[], None]]:
    """Interrupts Python code, though not a call that blocks."""
    thread = ctypes.c_ulong(threading.get_ident())
    yield lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeUp))
