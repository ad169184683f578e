"""Go to a pool's worker with its task: to note where it is, and to examine a result that it cannot send back.

Workers import this module, so it imports the trial only once something has failed.
"""

from __future__ import annotations

import functools
import pickle
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ipython_pickleviz.boundaries.core.tasks import Task
from ipython_pickleviz.recording.tasks import Chunk, followed

if TYPE_CHECKING:
    from ipython_pickleviz.boundaries.core.watcher import Postponed

_current: list[bytes] = []
"""The pickled ``Task`` of the last message. It is read only if something fails."""
_packed = functools.lru_cache(256)(pickle.dumps)


class Carrier:
    """Takes the place of a task's function, and arrives as one that does the same."""

    def __init__(self, function: Any, chunk: Chunk, task: Task | None = None, call: Postponed | None = None) -> None:
        """Without ``task``, results are not examined. ``call`` stays here, for an executor that fails to send this."""
        self.function, self.chunk, self.task, self.call = function, chunk, task, call

    def starting_at(self, position: int) -> Carrier:
        folder, call, _, step = self.chunk
        return Carrier(self.function, Chunk(folder, call, position, step), self.task)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.function, tuple(self.chunk), self.task and _packed(self.task))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def unwrapped(function: Any) -> Any:
    return function.function if type(function) is Carrier else function


def _arrive(function: Any, chunk: tuple[Any, ...], task: bytes | None) -> object:
    if task is not None:
        if not _current:
            with suppress(AttributeError):
                _install(pickle.loads(task))
        _current[:] = [task]
    return followed(function, Chunk(*chunk))


def _install(task: Task) -> None:
    if (module := sys.modules.get(task.executor)) is not None:
        vars(module)["_sendback_result"] = functools.partial(_send_back, module._sendback_result)
    if (pool := sys.modules.get("multiprocessing.pool")) is not None:
        original = pool.MaybeEncodingError.__init__

        def init(error: BaseException, cause: object, value: object) -> None:
            original(error, cause, value)
            if isinstance(cause, BaseException):  # it is a text where the error itself is being loaded
                _examine(error, value)

        pool.MaybeEncodingError.__init__ = init


def _send_back(original: Callable[..., None], queue: Any, *args: Any, **kwargs: Any) -> None:
    def put(item: Any) -> None:
        try:
            queue.put(item)
        except Exception as error:
            _examine(error, item.result if item.exception is None else item.exception)
            raise

    original(types.SimpleNamespace(put=put), *args, **kwargs)


def _examine(error: BaseException, value: object) -> None:
    with suppress(Exception):
        from ipython_pickleviz.boundaries.core.results import mark

        mark(error, value, pickle.loads(_current[0]))
