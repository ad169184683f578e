"""A lock that another thread held at the fork is never released in the child. Tell when to fork again."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ipython_pickleviz.trial.limits import Clock

IsStuck = Callable[[int, Clock], bool]
"""Is given a child's process id and its clock."""

_STALL = 1.0
"""Seconds after which a wait for a lock is taken for a deadlock, where the kernel does not say that it is one."""
_REFORKS, _REFORK_SECONDS = 3, 10.0
_PRIVATE_FUTEX = 128


class Reforks:
    """A child that seems stuck is replaced a few times, and one that surely is, for some seconds."""

    def __init__(self, timeout: float) -> None:
        self._left = _REFORKS if threading.active_count() > 1 else 0
        self._until = time.monotonic() + min(timeout, _REFORK_SECONDS) if self._left else 0

    def spend(self) -> None:
        self._left -= 1

    def test(self) -> IsStuck:
        """For the next child."""
        if self._left > 0:
            return _seems_stuck
        return _is_surely_stuck if time.monotonic() < self._until else lambda *_: False


def _seems_stuck(child: int, clock: Clock) -> bool:
    return _waits_for_lock(child) and (clock.hook_seconds > _STALL or _waits_for_ever(child))


def _is_surely_stuck(child: int, _: Clock) -> bool:
    return _waits_for_lock(child) and _waits_for_ever(child)


def _waits_for_lock(child: int) -> bool:
    with suppress(OSError), open(f"/proc/{child}/wchan") as file:
        return "futex" in file.read() and len(os.listdir(f"/proc/{child}/task")) == 1
    return False


def _waits_for_ever(child: int) -> bool:
    """Whether that wait has no time limit, and is for a lock that no other process can release."""
    with suppress(OSError, ValueError), open(f"/proc/{child}/syscall") as file:
        _, _, operation, _, limit = (int(word, 0) for word in file.read().split()[:5])
        return bool(operation & _PRIVATE_FUTEX) and not limit
    return False
