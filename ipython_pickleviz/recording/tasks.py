"""Run in a pool's worker, and keep the position of its task where that outlives the worker."""

from __future__ import annotations

import faulthandler
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ipython_pickleviz import real_time
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording import slot, stacks
from ipython_pickleviz.report.observations import Frame

CALL, LAST_POSITION = slot.EPOCH, slot.BATCHES
"""A pool's worker has neither epochs nor batches, and keeps these numbers in their places."""
_SECONDS_BETWEEN_LOOKS_AT_MEMORY = 0.05
_MARK = "_picklecheck_task"
_ERROR_WRAPPERS = (
    ("multiprocessing.pool", "ExceptionWithTraceback"),
    ("multiprocess.pool", "ExceptionWithTraceback"),
    ("concurrent.futures.process", "_ExceptionWithTraceback"),
    ("joblib.externals.loky.process_executor", "_ExceptionWithTraceback"),
)
"""The classes in which pools send a task's error back. Each makes the worker's traceback that error's cause."""


class Chunk(NamedTuple):
    """Where the tasks of one message stand among those of their call."""

    folder: str
    call: int
    first: int
    step: int = 1
    """How far each run of the function moves on: one task, or the rows of a batch."""


class Raised(NamedTuple):
    call: int
    position: int
    stack: tuple[Frame, ...]


def slot_file(folder: str, pid: int) -> Path:
    return Path(folder, f"{pid}.slot")


def stack_file(folder: str, pid: int) -> Path:
    return Path(folder, f"{pid}.stack")


class _Recorder:
    """A worker can outlive a check, so it has one for the folder of each check in turn."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._slot = slot.Slot(slot_file(folder, os.getpid()))
        self._slot.numbers[slot.POSITION] = slot.IDLE
        if "ipykernel.kernelapp" in sys.modules:
            faulthandler.disable()  # A kernel has it write to the server's terminal, where nobody looks.
        self._has_own_dumps = not faulthandler.is_enabled()
        self._descriptor = stacks.dump_stack_on_crash(stack_file(folder, os.getpid()))
        self._positions: Iterator[int] = itertools.count()
        self._next_look = 0.0

    def close(self) -> None:
        if self._has_own_dumps:
            faulthandler.disable()
        if sys.platform != "win32" and stacks.DUMP_SIGNAL is not None:
            faulthandler.unregister(stacks.DUMP_SIGNAL)
        os.close(self._descriptor)

    def follow(self, function: Callable[..., Any], chunk: Chunk) -> Callable[..., Any]:
        """A message is loaded whole before any of it runs, so all the functions in it count on together."""
        numbers = self._slot.numbers
        numbers[CALL], numbers[LAST_POSITION] = chunk.call, chunk.first
        self._positions = itertools.count(chunk.first, chunk.step)

        def run_task(*args: Any, **kwargs: Any) -> Any:
            numbers[slot.POSITION] = numbers[LAST_POSITION] = next(self._positions)
            if real_time.monotonic() > self._next_look:
                self._next_look = real_time.monotonic() + _SECONDS_BETWEEN_LOOKS_AT_MEMORY
                self._slot.write_memory()
            try:
                result = function(*args, **kwargs)
            except KeyboardInterrupt:  # It ends every worker, which is no fault of this task.
                numbers[slot.POSITION] = slot.IDLE
                raise
            numbers[slot.POSITION] = slot.IDLE
            return result

        return run_task

    def end_with(self, error: BaseException) -> Raised | None:
        """``None`` if the error does not come from a task's function."""
        numbers = self._slot.numbers
        position, numbers[slot.POSITION] = numbers[slot.POSITION], slot.IDLE
        stacks.remove_our_frames(error)
        return None if position < 0 else Raised(numbers[CALL], position, stacks.raised_stack(error.__traceback__))


_recorders: dict[int, _Recorder] = {}
"""By process id, since a process that the worker forks is no worker."""
_followed_wrappers: set[type] = set()


def followed(function: Callable[..., Any], chunk: Chunk) -> Callable[..., Any]:
    """The function, which from now on notes each task that it begins."""
    recorder = _recorders.get(os.getpid())
    if recorder is None or recorder.folder != chunk.folder:
        try:
            if recorder is not None:
                _recorders.pop(os.getpid()).close()
            recorder = _recorders[os.getpid()] = _Recorder(chunk.folder)
        except OSError:  # The check has ended and removed its folder, or the disk is full.
            return function
        for module, name in _ERROR_WRAPPERS:
            wrapper = getattr(sys.modules.get(module), name, None)
            if wrapper is not None and wrapper not in _followed_wrappers:
                _followed_wrappers.add(wrapper)
                _send_task_with_errors(wrapper)
    return recorder.follow(function, chunk)


def _send_task_with_errors(wrapper: Any) -> None:
    wrap, reduce = wrapper.__init__, wrapper.__reduce__

    def wrap_and_note(wrapped: Any, error: BaseException, *args: Any, **kwargs: Any) -> None:
        with suppress(Exception):
            setattr(wrapped, _MARK, _recorders[os.getpid()].end_with(error))
        wrap(wrapped, error, *args, **kwargs)

    def reduce_with_note(wrapped: Any) -> Any:
        raised = getattr(wrapped, _MARK, None)
        return reduce(wrapped) if raised is None else (_rebuild_error, (*reduce(wrapped), raised))

    wrapper.__init__, wrapper.__reduce__ = wrap_and_note, reduce_with_note


def _rebuild_error(rebuild: Callable[..., BaseException], args: tuple[Any, ...], raised: Raised) -> BaseException:
    """In the main process. The note goes on the pool's own object, so that the user's error stays as it is."""
    error = rebuild(*args)
    with suppress(AttributeError):
        setattr(error.__cause__, _MARK, raised)
    return error


def task_that_raised(error: BaseException) -> Raised | None:
    raised: Raised | None = reflect.instance_dict(error.__cause__).get(_MARK)
    return raised
