"""Queues that say what they cannot carry, where a plain one prints a traceback and leaves the loader waiting.

A spawned worker imports this module, so it imports the trial only once something has failed.
"""

from __future__ import annotations

import errno
import multiprocessing.queues
import os
import queue
import sys
import traceback
import weakref
from collections import deque
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.torch.layout import Layout
from ipython_pickleviz.children import unnoticed_children
from ipython_pickleviz.recording.worker import note_unsent_batch

if TYPE_CHECKING:
    from ipython_pickleviz.report.facts import Outcome

_Queue: Any = multiprocessing.queues.Queue
_SECONDS_TO_BE_STOPPED = 10
"""Seconds that a worker which cannot read its indices waits for the parent to stop it, before it dies as usual."""


@dataclass(frozen=True)
class LostMessage:
    """A message that did not get through, and the trial of it."""

    outcome: Outcome
    outbound: bool
    """True for indices on their way out, false for what a worker sends back."""
    fatal: bool
    """True if the loader raises by itself, false if it would wait."""
    traceback: str = ""


class WatchedQueue(_Queue):  # type: ignore[misc]
    """What both kinds of a loader's queue are turned into. Healthy messages cost nothing more than before."""

    _recv_bytes: Any
    results: WatchedQueue | None
    """For a queue of indices, the queue on which the worker answers."""

    @classmethod
    def adopt(cls, plain: Any, results: WatchedQueue | None, layout: Layout) -> None:
        plain.__class__ = cls
        plain._equip(results, layout, os.getpid())

    def _equip(self, results: WatchedQueue | None, layout: Layout, parent: int) -> None:
        self.results, self.layout, self.parent = results, layout, parent
        self.lost: deque[LostMessage] = deque()
        self.indices: deque[Any] = deque(maxlen=64)
        reference = weakref.ref(self)  # the feeder thread must not keep the queue alive

        def on_error(error: Exception, message: object) -> None:
            _unsendable(reference(), error, message)

        self._on_queue_feeder_error = on_error

    def __getstate__(self) -> tuple[Any, ...]:
        return super().__getstate__(), self.results, self.layout, self.parent

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[0])
        self._equip(*state[1:])

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        receive, received = self._recv_bytes, []

        def keeping() -> bytes:
            received.append(receive())
            return received[0]  # type: ignore[no-any-return]

        self._recv_bytes = keeping
        try:
            message = super().get(block, timeout)
        except Exception:
            if received and self._unloadable(received[0]):
                return None
            raise
        finally:
            self._recv_bytes = receive
        if self.results is not None:
            self.results.indices.append(message)
        elif type(message) is LostMessage:
            return self._hear(message, block, timeout)
        return message

    def _hear(self, lost: LostMessage, block: bool, timeout: float | None) -> Any:
        from ipython_pickleviz.boundaries.core.watcher import active

        if active() is None:  # the workers have outlived the check, so do as a plain queue does
            print(lost.traceback, end="", file=sys.stderr)
            return self.get(block, timeout)
        self.lost.append(lost)
        raise queue.Empty

    def report(self, lost: LostMessage) -> None:
        """Get the news of a lost message to the parent's side of the result queue."""
        if self.results is not None:
            self.results.report(lost)
        elif os.getpid() == self.parent:
            self.lost.append(lost)
        elif self._sem.acquire(False):
            data = ForkingPickler.dumps(lost)  # written here, since the feeder thread may be the caller
            if self._wlock is None:
                self._send_bytes(data)
            else:
                with self._wlock:
                    self._send_bytes(data)

    def _unloadable(self, data: bytes) -> bool:
        """Report a message that arrived but could not be rebuilt. True if the parent has then said to stop."""
        from ipython_pickleviz.boundaries.torch.messages import examine_unloadable

        with unnoticed_children():  # Its sender may have just died, for which torch would raise inside the trial.
            outcome = examine_unloadable(data, self)
        if outcome is None:
            return False
        self.report(LostMessage(outcome, outbound=self.results is not None, fatal=True))
        deadline = real_time.monotonic() + _SECONDS_TO_BE_STOPPED
        while self.results is not None and (left := deadline - real_time.monotonic()) > 0:
            try:
                if super().get(timeout=left) is None:
                    return True
            except Exception:
                continue
        return False


def _unsendable(watched: WatchedQueue | None, error: Exception, message: object) -> None:
    has_run_out = isinstance(error, OSError) and error.errno == errno.EMFILE  # A trial needs files too.
    outcome = None
    if watched is not None and not has_run_out:
        from ipython_pickleviz.boundaries.torch.messages import examine_unsendable

        outcome = examine_unsendable(message, watched)
    if watched is None or outcome is None:
        note_unsent_batch(error)
        _Queue._on_queue_feeder_error(error, message)
        return
    text = "".join(traceback.format_exception(error))
    lost = LostMessage(outcome, outbound=watched.results is not None, fatal=False, traceback=text)
    if watched.results is not None:
        watched.results.put(lost)  # this is the parent, whose main thread is waiting on that queue
    else:
        watched.report(lost)
