"""How much time a watcher may spend on checks that can wait until something fails."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ipython_pickleviz import real_time

PREDICTION_SECONDS, REPEAT_SECONDS = 0.5, 0.15
SHARE = 0.05
"""Checks may take this share of the processor time that the program has taken."""
_MIN_SECONDS = 0.1


def _processor_time() -> float:
    return sum(os.times()[:4])


class TimeBudget:
    def __init__(self) -> None:
        self._start, self._spent = _processor_time(), 0.0

    @property
    def _earned(self) -> float:
        return SHARE * (_processor_time() - self._start) - self._spent

    @property
    def is_spent(self) -> bool:
        return REPEAT_SECONDS + self._earned <= 0

    def for_prediction(self) -> float:
        """Small objects are tried even when nothing is left."""
        return min(max(PREDICTION_SECONDS + self._earned, _MIN_SECONDS), 2 * PREDICTION_SECONDS)

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = real_time.monotonic()
        try:
            yield
        finally:
            self._spent += real_time.monotonic() - start
