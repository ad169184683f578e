"""Let the real pickler go first, and examine a call only afterwards.

That is for what a trial must not run (see ``own_hooks``), and for pool calls that are like earlier ones. A process
that starts and a fingerprint are examined as soon as they have been pickled. A pool's task is, if it fails.
"""

from __future__ import annotations

import functools
import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import process, reduction
from typing import IO, Any

from ipython_pickleviz.boundaries.core.watcher import Pickled, Postponed, Watcher, active
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.guards.onethread import replaced

_MARK = "_picklecheck_calls"
_one_start_at_a_time = threading.RLock()


def at_start(method: str, workers: int = 1) -> Pickled:
    """For objects that go with new processes, under the start method that is really in force."""
    return "at the start" if workers and method != "fork" else "never"


@contextmanager
def starting(watcher: Watcher) -> Iterator[None]:
    """Around the start of a process. It is examined before the bytes are sent, since sending them can hang."""
    __tracebackhide__ = True
    call = watcher.take_postponed("at the start")
    if call is None:
        yield
        return
    real, thread = reduction.dump, threading.get_ident()

    @functools.wraps(real)
    def dump(obj: Any, file: IO[bytes], protocol: int | None = None) -> None:
        __tracebackhide__ = True
        if threading.get_ident() != thread or not reflect.is_a(obj, process.BaseProcess):
            real(obj, file, protocol)
            return
        held_back = io.BytesIO()  # On Windows, the file is the pipe itself.
        with _noting(call, watcher):
            real(obj, held_back, protocol)
        _examine_now(call, watcher)
        file.write(held_back.getbuffer())

    with _one_start_at_a_time, replaced(vars(reduction), "dump", dump):
        yield


def on_hash(original: Callable[..., bytes], *args: Any, **kwargs: Any) -> bytes:
    """The hook for what pickles the parts of a fingerprint, one at a time."""
    __tracebackhide__ = True
    watcher = active()
    call = None if watcher is None else watcher.take_postponed("for a hash")
    if watcher is None or call is None or call.hooks is None:
        return original(*args, **kwargs)
    with _noting(call, watcher):
        data = original(*args, **kwargs)
    if call.hooks.have_all_run:
        _examine_now(call, watcher)
    else:
        watcher.postpone("for a hash", call)
    return data


@contextmanager
def _noting(call: Postponed, watcher: Watcher) -> Iterator[None]:
    __tracebackhide__ = True
    assert call.hooks is not None
    try:
        with call.hooks.noting():
            yield
    except Exception:
        _examine_now(call, watcher)
        raise


def _examine_now(call: Postponed, watcher: Watcher) -> None:
    __tracebackhide__ = True
    with watcher.contained("what was pickled"):
        watcher.enforce(watcher.examine(call, call.hooks))


def mark(error: BaseException, call: Postponed) -> None:
    """The call is examined if this error ends the program. One that handles it may still need its objects."""
    calls = vars(error).setdefault(_MARK, _Calls())
    if call not in calls:
        calls.append(call)


def is_marked(error: BaseException) -> bool:
    return _MARK in reflect.instance_dict(error)


def examine_marked(error: BaseException, watcher: Watcher) -> list[int]:
    """Return the numbers of the trials that explain the error."""
    calls = reflect.instance_dict(error).get(_MARK, ())
    numbers = [number for call in calls if call.log is watcher.log for number in watcher.examine(call)]
    return numbers if watcher.failed(numbers) else []


class _Calls(list[Postponed]):
    def __reduce__(self) -> tuple[Any, ...]:
        """The program may pickle the error that holds this."""
        return list, ()
