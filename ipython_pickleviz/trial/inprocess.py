"""Run a trial in this process, where fork is missing or unsafe. Hooks can then change their objects."""

from __future__ import annotations

import ctypes
import io
import random
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from ipython_pickleviz.report.facts import Outcome
from ipython_pickleviz.trial import guard
from ipython_pickleviz.trial.examine import examine
from ipython_pickleviz.trial.job import Job
from ipython_pickleviz.trial.limits import Clock, TimeUp


def run_in_process(job: Job, scratch: str) -> Outcome:
    clock = Clock(job.timeout)
    main_thread = threading.current_thread() is threading.main_thread()
    free_alarm = main_thread and hasattr(signal, "setitimer") and not signal.getitimer(signal.ITIMER_REAL)[0]
    with _undisturbed(scratch), (_signal_alarm if free_alarm else _thread_alarm)(clock):
        clock.allow(job.timeout)
        outcome, leftovers = examine(job, clock, {}, scratch, isolated=False)
        with guard.refusing(scratch):  # the copies' finalizers are users' code too
            leftovers.clear()
    return outcome


@contextmanager
def _undisturbed(scratch: str) -> Iterator[None]:
    """Keep hooks from printing, warning, leaving temporary files or advancing the global random generator."""
    before = random.getstate(), tempfile.tempdir, sys.dont_write_bytecode
    tempfile.tempdir, sys.dont_write_bytecode = scratch, True
    try:
        with warnings.catch_warnings(record=True), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        state, tempfile.tempdir, sys.dont_write_bytecode = before
        random.setstate(state)


@contextmanager
def _signal_alarm(clock: Clock) -> Iterator[None]:
    def time_up(*_: object) -> None:
        raise TimeUp

    def set_alarm(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))

    before = signal.signal(signal.SIGALRM, time_up)
    clock.set_alarm = set_alarm
    try:
        yield
    finally:
        set_alarm(0)
        signal.signal(signal.SIGALRM, before if before is not None else signal.SIG_DFL)


@contextmanager
def _thread_alarm(clock: Clock) -> Iterator[None]:
    """Interrupts Python code, though not a call that blocks."""
    thread, done = ctypes.c_ulong(threading.get_ident()), threading.Event()
    due = [float("inf")]

    def watch() -> None:
        while not done.wait(0.05):
            if time.monotonic() > due[0]:
                due[0] = float("inf")
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeUp))

    def set_alarm(seconds: float) -> None:
        due[0] = time.monotonic() + seconds

    watcher = threading.Thread(target=watch, name="picklecheck-timer", daemon=True)
    clock.set_alarm = set_alarm
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
