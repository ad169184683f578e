"""``--batches``: whether a program has been cut short, and how it is ended."""

from __future__ import annotations

import linecache
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from ipython_pickleviz.boundaries.core.naming import is_users, user_frames, user_stack
from ipython_pickleviz.report.errors import ProgramEnded
from ipython_pickleviz.report.facts import Place

_CATCHES_EVERYTHING = re.compile(r"\s*except\s*(:|.*\bBaseException\b)")


class Ending(NamedTuple):
    place: Place | None
    reason: str
    """Such as "`loader` began its third pass"."""


class Shortened(NamedTuple):
    """What has been done to a program, as plain data."""

    batches: int
    has_met_a_loader: bool
    has_cut_a_pass: bool
    ending: Ending | None


class Shortening:
    """There is one for each check that has ``--batches``."""

    def __init__(self, batches: int) -> None:
        self.batches = batches
        self.loaders: list[Any] = []
        """What the library's hooks know of each loader that was iterated."""
        self.has_met_a_loader = self.has_cut_a_pass = False
        self.ending: Ending | None = None
        self._thread = threading.current_thread()
        self._was_raised = False
        self._is_tracing = False
        self._earlier_tracer: Callable[..., Any] | None = None

    def so_far(self) -> Shortened:
        return Shortened(self.batches, self.has_met_a_loader, self.has_cut_a_pass, self.ending)

    def take_over(self, of_rank: Shortened) -> None:
        self.has_met_a_loader |= of_rank.has_met_a_loader
        self.has_cut_a_pass |= of_rank.has_cut_a_pass
        self.ending = self.ending or of_rank.ending

    def end_program(self, reason: str) -> NoReturn:
        __tracebackhide__ = True
        is_first = self.ending is None
        self.ending = self.ending or Ending(next(iter(user_stack()), None), reason)
        if threading.current_thread() is not self._thread:
            if is_first and self._thread is threading.main_thread():  # It may be waiting for this thread's batches.
                _interrupt_main_thread()
            raise SystemExit
        if self._was_raised:
            self._skip_next_bare_except()
        self._was_raised = True
        raise ProgramEnded

    def end_again_if_ended(self) -> None:
        """A program that has caught its end gets no further batch."""
        __tracebackhide__ = True
        if self.ending is not None:
            self.end_program(self.ending.reason)

    def has_ended_program(self, error: BaseException | None) -> bool:
        """Whether the program's last error, or its lack of one, is our doing and so says nothing about it."""
        stop = error.__context__ if isinstance(error, SystemExit) else error  # Hydra prints an error, and then exits.
        if stop is not None and stop.__cause__ is not None:  # In a generator, a StopIteration becomes a RuntimeError.
            stop = stop.__cause__
        if self.ending is None and self.has_cut_a_pass and type(stop) is StopIteration:
            frames = traceback.walk_tb(stop.__traceback__)
            places = [Place(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]
            self.ending = Ending(places[-1] if places else None, "it asked for a further batch")
        return self.ending is not None

    def _skip_next_bare_except(self) -> None:
        """A bare ``except`` in an endless loop would catch the end for ever, so it is raised from that very line."""

        def raise_in_handler(frame: FrameType, event: str, _: object) -> Any:
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
            if self._is_tracing and event == "line" and _CATCHES_EVERYTHING.match(line):
                raise ProgramEnded from None
            return raise_in_handler

        if not self._is_tracing:
            self._is_tracing, self._earlier_tracer = True, sys.gettrace()
        for frame in user_frames():
            frame.f_trace = raise_in_handler
        sys.settrace(lambda *_: None)  # Frames are traced only while the thread has a tracer.

    def close(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            sys.settrace(self._earlier_tracer)


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:  # Only a signal that is sent to that very thread ends its wait for a lock.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
