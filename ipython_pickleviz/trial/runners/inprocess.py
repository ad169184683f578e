"""Run code in this process under a time limit, where fork is missing or unsafe. It can then change its objects."""

from __future__ import annotations

import ctypes
import math
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.trial.guards import onethread
from ipython_pickleviz.trial.guards.limits import Clock, TimeUp

_one_at_a_time = threading.RLock()
"""A trial changes process-wide settings and then restores them, so threads must take turns."""


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def in_this_process(seconds: float, scratch: str) -> Iterator[Clock]:
    """Run the block quietly, and raise ``TimeUp`` in it when the clock that is yielded runs out."""
    lock = _one_at_a_time
    if not lock.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
        raise TimeUp
    try:
        clock = Clock(seconds)
        with _without_side_effects(scratch), alarm(clock), _bounded_waits(clock):
            clock.allow(seconds)
            yield clock
    finally:
        lock.release()


@contextmanager
def _without_side_effects(scratch: str) -> Iterator[None]:
    """Keep hooks from printing, warning, leaving temporary files or advancing the global random generator."""
    before = random.getstate(), sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        with (
            onethread.ThreadFlag() as in_trial,
            onethread.silenced(in_trial),
            onethread.temporary_files_in(scratch, in_trial),
        ):
            yield
    finally:
        state, sys.dont_write_bytecode = before
        random.setstate(state)


@contextmanager
def _bounded_waits(clock: Clock) -> Iterator[None]:
    """Time out ``Event.wait()`` and ``Queue.get()``, which no signal interrupts on Windows or off the main thread."""
    real = threading.Condition.wait

    def wait(condition: threading.Condition, timeout: float | None = None) -> bool:
        if not in_trial or (timeout is not None and timeout < clock.left):
            return real(condition, timeout)
        if real(condition, min(max(clock.left, 0), threading.TIMEOUT_MAX)):
            return True
        clock.set_alarm(math.inf)
        raise TimeUp

    with onethread.ThreadFlag() as in_trial:
        threading.Condition.wait = wait  # type: ignore[method-assign,assignment]
        try:
            yield
        finally:
            threading.Condition.wait = real  # type: ignore[method-assign]


@contextmanager
def alarm(clock: Clock) -> Iterator[None]:
    """Keep the time in a thread, because the program may be using ``setitimer`` itself, and Windows lacks it."""
    done, due = threading.Event(), math.inf

    def watch() -> None:
        nonlocal due
        while not done.wait(0.05):
            if real_time.monotonic() > due:
                due = math.inf
                interrupt()

    def set_alarm(seconds: float) -> None:
        nonlocal due
        due = real_time.monotonic() + seconds

    clock.set_alarm = set_alarm
    is_main = threading.current_thread() is threading.main_thread()
    with _signal_interrupter() if is_main else _exception_interrupter() as interrupt:
        timer = threading.Thread(target=watch, name="picklecheck-timer", daemon=True)
        timer.start()
        try:
            yield
        finally:
            done.set()
            timer.join()


@contextmanager
def _signal_interrupter() -> Iterator[Callable[[], None]]:
    """Interrupt the main thread, even in a sleep. A signal that we did not send goes to the program's own handler."""
    number, thread = getattr(signal, "SIGALRM", signal.SIGINT), threading.get_ident()
    sent_by_us = threading.Event()

    def handle(*arguments: Any) -> None:
        if sent_by_us.is_set():
            sent_by_us.clear()
            raise TimeUp
        if callable(before):
            before(*arguments)

    def interrupt() -> None:
        sent_by_us.set()
        signal.raise_signal(number) if sys.platform == "win32" else signal.pthread_kill(thread, number)

    before = signal.signal(number, handle)
    try:
        yield interrupt
    finally:
        signal.signal(number, before if before is not None else signal.SIG_DFL)


@contextmanager
def _exception_interrupter() -> Iterator[Callable[[], None]]:
    """Interrupt a thread that cannot take signals. This stops Python code, but not a call that blocks."""
    thread = ctypes.c_ulong(threading.get_ident())
    yield lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeUp))
