"""Run a function in a forked child, so that code which mutates, hangs or crashes cannot harm this process."""

from __future__ import annotations

import os
import pickle
import random
import select
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn

from ipython_pickleviz import real_time
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.trial.guards.onethread import replaced

_FORK_TRIES = 100
_HEADER_BYTES = 8
_forking = threading.Lock()
"""Forking changes the environment and the warning filters and then restores them, so threads must take turns."""


def _renew_lock() -> None:
    global _forking
    _forking = threading.Lock()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_renew_lock)


class ChildDiedError(Exception):
    """The child ended without answering. The message names the signal or the exit status."""


class Pipe:
    """The child's end of the pipe to its parent."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._pid = descriptor, os.getpid()

    def answer(self, value: object) -> NoReturn:
        """Send ``value`` and exit at once, so that nothing is freed and no finalizer or exit handler runs."""
        try:
            data = pickle.dumps(value)
            unsent = memoryview(len(data).to_bytes(_HEADER_BYTES, "big") + data)
            while unsent and os.getpid() == self._pid:  # The user's code may have forked again.
                unsent = unsent[os.write(self.descriptor, unsent) :]
        finally:
            os._exit(1)  # The parent looks at the status only if no answer came.


def run_in_child(
    work: Callable[[Pipe], None], variables: Mapping[str, str], check: Callable[[int], None], tick: Callable[[], None]
) -> Any:
    """Call ``work`` in a child that has these environment variables, return its answer, and kill the child.

    While the child is silent, ``check`` is called with its PID, and gives up by raising. ``tick`` runs twice a second.
    """
    with unnoticed_children(), _deferring_interrupts() as pass_interrupt_on:

        def check_or_stop(child: int) -> None:
            pass_interrupt_on()
            check(child)

        return _answer_of_child(work, variables, check_or_stop, tick)


def _answer_of_child(
    work: Callable[[Pipe], None], variables: Mapping[str, str], check: Callable[[int], None], tick: Callable[[], None]
) -> Any:
    reader, writer = os.pipe()
    parent, child = os.getpid(), 0
    try:
        try:
            with _forking, _environment(variables):
                child = _fork()
                if not child:
                    _be_child(work, writer)
        finally:
            if os.getpid() != parent:  # The child was interrupted before it reached its own `try`.
                os._exit(1)
            os.close(writer)
        data = _receive(child, reader, check, tick)
    finally:
        os.close(reader)
        code = _kill(child) if child else 0
    if data is None:
        raise ChildDiedError(signal.Signals(-code).name if -code in signal.valid_signals() else f"status {code}")
    return pickle.loads(data)


def _be_child(work: Callable[[Pipe], None], writer: int) -> NoReturn:
    try:
        work(Pipe(writer))
    finally:
        os._exit(1)


def _receive(child: int, reader: int, check: Callable[[int], None], tick: Callable[[], None]) -> bytearray | None:
    """Read the pickled answer. Return ``None`` if the pipe closes before all of it has come."""
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    data = bytearray()
    ticked = real_time.monotonic()
    while len(data) < _HEADER_BYTES + int.from_bytes(data[:_HEADER_BYTES], "big"):
        if poller.poll(25):
            if not (chunk := os.read(reader, 1 << 20)):
                return None
            data += chunk
            continue
        check(child)
        if real_time.monotonic() - ticked >= 0.5:
            ticked = real_time.monotonic()
            tick()
    return data[_HEADER_BYTES:]


def _kill(child: int) -> int:
    """Kill the child and whatever it started, and return its exit code."""
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(child, signal.SIGKILL)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:  # The user's program ignores SIGCHLD, or has reaped the child itself.
        return 0


def _fork() -> int:
    """Call ``os.fork`` without showing a warning, and without reseeding ``random`` in the child."""
    # Python 3.12 and JAX warn of forking with threads. The filter is inserted by hand, because `catch_warnings`
    # would make the program repeat each warning that it has shown once.
    filters: Any = warnings.filters
    filters.insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        state = random.getstate()
        child = _fork_when_allowed()
    finally:
        filters.remove(ignore)
    if not child:
        random.setstate(state)  # The child must see every object as it is in the parent.
    return child


def _fork_when_allowed() -> int:
    """Retry for a while, because filelock refuses a fork while another thread is forking."""
    for _ in range(_FORK_TRIES):
        with suppress(RuntimeError):
            return os.fork()
        real_time.sleep(0.02)
    return os.fork()


@contextmanager
def _deferring_interrupts() -> Iterator[Callable[[], None]]:
    """Hold Ctrl-C back until the function that is yielded is called, or until the end.

    Python drops a ``KeyboardInterrupt`` in an at-fork callback, and one before the kill would leave the child.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return
    received: list[tuple[int, FrameType | None]] = []

    def pass_on() -> None:
        if received:
            arguments = received.pop()
            received.clear()
            handler(*arguments)

    signal.signal(signal.SIGINT, lambda number, frame: received.append((number, frame)))
    try:
        yield pass_on
    finally:
        signal.signal(signal.SIGINT, handler)
        pass_on()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in variables.items():
            stack.enter_context(replaced(os.environ, name, value))
        yield
