"""SIGTERM, with which a scheduler ends a job. Windows has no such signal: there, a process is just ended."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType, ModuleType
from typing import Any, NoReturn

import psutil

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.runner import is_unwatched
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.command import output
from ipython_pickleviz.command.output import ReportFiles
from ipython_pickleviz.session.ranks import RANK_OF
from ipython_pickleviz.session.run import Run

_SECONDS_TO_EXIT = 2.0
_RETRIES, _SECONDS_TO_RETRY = 30, 0.1


def can_handle() -> bool:
    return sys.platform != "win32" and threading.current_thread() is threading.main_thread()


class Termination:
    """Gives the report, and then lets the signal do what it would have done.

    The program sets and reads its own handler as ever, and never sees ours. Lightning, for one, calls the handler that
    it finds, and ours would then end a job that Lightning means to save first.
    """

    def __init__(self, run: Run, files: ReportFiles) -> None:
        self._run, self._files, self._pid = run, files, os.getpid()
        self._programs: Any = signal.SIG_DFL
        self._patches = Patches({}, run.watcher.fault)
        self._forking = threading.local()
        self._retries = 0
        self._is_reporting = self._is_pending = False

    def start(self) -> None:
        if not can_handle() or (handler := signal.getsignal(signal.SIGTERM)) is None:
            return
        self._set(signal.signal, signal.SIGTERM, handler)
        self._patches.live = True
        self._patches.wrap(signal, "signal", partial(self._set))
        self._patches.wrap(signal, "getsignal", partial(self._get))
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._leave_child)

    @contextmanager
    def ending(self) -> Iterator[None]:
        """The program has ended and the report is being made, so the signal waits for that."""
        self._is_reporting = True
        try:
            yield
        finally:
            self._stop()
        if self._is_pending:
            signal.raise_signal(signal.SIGTERM)

    def _stop(self) -> None:
        if self._patches.live:
            self._patches.stop()
            signal.signal(signal.SIGTERM, self._programs)

    def _set(self, original: Callable[..., Any], signalnum: int, handler: Any) -> Any:
        if signalnum != signal.SIGTERM:
            return original(signalnum, handler)
        # Python refuses a bad handler in its own words, and an ignored signal stays ignored in the program's children.
        original(signalnum, self._handle if callable(handler) or handler == signal.SIG_DFL else handler)
        earlier, self._programs = self._programs, handler
        return earlier

    def _get(self, original: Callable[..., Any], signalnum: int) -> Any:
        return self._programs if signalnum == signal.SIGTERM else original(signalnum)

    def _block(self) -> None:
        """A new child forgets a signal that Python has yet to handle, and ``terminate()`` would be lost on it."""
        is_ours = self._patches.live
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if is_ours else None

    def _unblock(self) -> None:
        if (mask := getattr(self._forking, "mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _leave_child(self) -> None:
        self._stop()
        self._unblock()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._is_reporting:
            self._is_pending = True
        elif is_unwatched.value and self._retries < _RETRIES:  # A check is under way, and will mostly end in a moment.
            self._retries += 1
            timer = threading.Timer(_SECONDS_TO_RETRY, os.kill, [self._pid, number])
            timer.daemon = True
            timer.start()
        elif callable(handler := self._programs):
            with unnoticed_children():  # The workers may have got the signal too, for which torch would raise here.
                self._report_so_far()
                handler(number, frame)
        else:
            self._report_and_die()

    def _report_so_far(self) -> None:
        """The program's handler may exit in a way that leaves no later chance."""
        self._is_reporting = True
        try:
            self._run.note_termination()
            with self._run.watcher.contained("what the workers did"):
                self._run.watcher.look_at_workers()
                self._run.on_trials_changed()
                self._run.present(self._run.report_so_far(), output.show)
        finally:
            self._is_reporting = self._is_pending = False

    def _report_and_die(self) -> NoReturn:
        """As without a check, no ``finally`` and no ``atexit`` function of the program runs."""
        self._is_reporting, run = True, self._run
        was_handled = run.is_terminated  # The program's handler has run, and has passed the signal on.
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch raises for each worker that it sees die.
            run.note_termination()
            run.finish(KeyboardInterrupt())  # As after Ctrl-C, no further check is begun.
            self._files.save(run.report())
            run.present(show=output.show)
        except Exception as error:
            output.tell(f"could not make its report: {type(error).__name__}: {error}")
        finally:
            try:
                _end_workers(ask_first=not was_handled)
            finally:
                self._stop()
                die()


def _end_workers(*, ask_first: bool) -> None:
    """A forked worker has the program's handler too, and if asked would save its stale copy over the checkpoint."""
    for package in _packages():  # A pool's thread would replace each worker that ends.
        package.process.BaseProcess.start = lambda _: threading.Event().wait()
    doomed = _workers()
    if ask_first:
        _send(signal.SIGTERM, doomed)
    _wait_for(doomed)  # The scheduler may have signalled them too.
    doomed += _workers()  # One may have been starting.
    _send(signal.SIGKILL, doomed)
    _wait_for(doomed)


def _packages() -> list[ModuleType]:
    """datasets' workers are of the second."""
    return [sys.modules[name] for name in ("multiprocessing", "multiprocess") if name in sys.modules]


def _workers() -> list[psutil.Process]:
    """Workers and ranks, and all below them. Other programs that the job has started are its own affair."""
    workers = {process.pid for package in _packages() for process in package.active_children()}
    found = []
    for process in psutil.Process().children(recursive=True):  # A fork server's workers are not our children.
        with suppress(psutil.Error):
            if process.pid in workers or RANK_OF in process.cmdline():
                found += [process, *process.children(recursive=True)]
    return found


def _send(number: int, processes: list[psutil.Process]) -> None:
    for process in filter(_is_running, processes):
        with suppress(psutil.Error):
            process.send_signal(number)


def _wait_for(processes: list[psutil.Process]) -> None:
    deadline = real_time.monotonic() + _SECONDS_TO_EXIT
    while any(map(_is_running, processes)) and real_time.monotonic() < deadline:
        real_time.sleep(0.02)


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def die() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # The first process of a container outlives the signal.
