"""Keep imports out of the wait for a first report."""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

IDLE_SECONDS = 0.5
_BREATH = 0.01
"""Between two imports, so that a cell that has arrived meanwhile goes first."""
_MODULES = ("session.run", "render.bundle", "repair.offers", "rules.fixers", "repair.editing.editor")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports and parse trees set off a full collection, which beside torch takes as long as a whole check."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Preloader:
    """Imports what a report needs while a kernel waits for its next cell.

    It uses the kernel's own loop. A thread would slow the cells, and could hold an import lock when one of them forks.
    """

    def __init__(self, shell: Any) -> None:
        self._events = shell.events
        self._hooks = {"pre_execute": self._cancel, "post_execute": self._wait}
        self._left: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._left = list(_MODULES)
        for event, hook in self._hooks.items():
            self._events.register(event, hook)

    def stop(self) -> None:
        self._cancel()
        for event, hook in self._hooks.items():
            with suppress(ValueError):
                self._events.unregister(event, hook)

    def _cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _wait(self, seconds: float = IDLE_SECONDS) -> None:
        self._cancel()
        with suppress(RuntimeError):  # a terminal has no loop
            self._timer = asyncio.get_running_loop().call_later(seconds, self._import_next)

    def _import_next(self) -> None:
        with suppress(Exception), collector_paused():  # the check meets the same error, and reports it
            import_module(f"ipython_pickleviz.{self._left.pop(0)}")
        if self._left:
            self._wait(_BREATH)
        else:
            self.stop()
