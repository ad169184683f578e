"""Pass SIGTERM on to a program that runs in another process, which then gives the report."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from ipython_pickleviz.command.rounds import Attempt, Program, RunError
from ipython_pickleviz.command.termination import can_handle, die

_STOPPED = "SIGTERM has stopped the program"


class Relay:
    """Stands for the program. After the signal every run fails, so ``--fix`` takes back what it has not yet tried."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._is_running = self._is_terminated = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if not can_handle() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            yield
            return
        signal.signal(signal.SIGTERM, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._is_terminated:
            die()

    def _handle(self, *_: object) -> None:
        self._is_terminated = True
        for child in psutil.Process().children() if self._is_running else ():
            with suppress(psutil.Error):
                child.terminate()

    @contextmanager
    def __call__(self, *, safe_only: bool, start_by: str = "") -> Iterator[Attempt]:
        with ExitStack() as stack:
            self._is_running = True
            try:
                if not self._is_terminated:
                    attempt = stack.enter_context(self._program(safe_only=safe_only, start_by=start_by))
            except Exception:
                if not self._is_terminated:
                    raise
            finally:
                self._is_running = False
            if self._is_terminated:
                raise RunError(_STOPPED)
            yield attempt
