"""The limits of a trial, and the clock that a supervising process can read."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from ipython_pickleviz import real_time

MAX_DEPTH = 200_000
"""Levels of nesting that are searched for culprits below an object that is too deep to pickle."""
MAX_YIELDED = 20_000_000
"""Items taken from an iterator that a ``__reduce__`` returns, beyond the length that it announces."""
MAX_LOCATED = 20_000
"""Culprits of one type whose paths are worked out; the rest are counted."""
MAX_NODES = 400
MAX_RESTARTS = 8
"""How often a trial starts again after a hook has crashed or broken it."""

Phase = Literal["dump", "lookup", "load", "slow load", "analysis"]
PHASES: tuple[Phase, ...] = ("dump", "lookup", "load", "slow load", "analysis")
_PHASE, _HOOK, _SINCE, _DEADLINE = range(4)


class TimeUp(BaseException):
    """Raised inside a trial at its time limit. It is no ``Exception``, so that hooks do not swallow it."""


class Clock:
    """A trial's deadline, phase and running hook, in shared memory that the parent can read even after a crash."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.set_alarm: Callable[[float], None] = lambda _seconds: None
        """Arranges for ``TimeUp`` after so many seconds; 0 cancels it."""
        self.fork_seconds = 0.0
        """The seconds that the fork of the trial's child took."""
        self._cells = memoryview(mmap.mmap(-1, 32)).cast("d")
        self._cells[_DEADLINE] = real_time.monotonic() + seconds

    @property
    def phase(self) -> Phase:
        return PHASES[int(self._cells[_PHASE])]

    @property
    def hook(self) -> int:
        """The number of the hook or load step that is running, counted from 1; else 0."""
        return int(self._cells[_HOOK])

    @property
    def in_user_code(self) -> bool:
        """Whether a hook is running, or the real unpickler, whose hooks have no numbers."""
        return bool(self.hook) or self.phase == "load"

    @property
    def hook_is_slow(self) -> bool:
        """Whether the running hook is to blame if time runs out."""
        return bool(self.hook) and real_time.monotonic() - self._cells[_SINCE] >= self.seconds / 5

    @property
    def left(self) -> float:
        return self._cells[_DEADLINE] - real_time.monotonic()

    def begin(self, phase: Phase) -> None:
        self._cells[_PHASE], self._cells[_HOOK] = PHASES.index(phase), 0

    def enter(self, hook: int) -> None:
        self._cells[_HOOK], self._cells[_SINCE] = hook, real_time.monotonic()

    def leave(self) -> None:
        self._cells[_HOOK] = 0

    def allow(self, seconds: float) -> None:
        """Move the deadline to so many seconds from now."""
        self._cells[_DEADLINE] = real_time.monotonic() + seconds
        self.set_alarm(max(seconds, 0.001))

    @contextmanager
    def paused(self, seconds: float) -> Iterator[None]:
        """Allow up to ``seconds`` that do not count against the trial."""
        left = self.left
        self.allow(seconds)
        try:
            yield
        finally:
            self.allow(left)

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Allow only a part of the time that is left."""
        deadline = self._cells[_DEADLINE]
        self.allow(self.left * fraction)
        try:
            yield
        finally:
            self.allow(deadline - real_time.monotonic())
