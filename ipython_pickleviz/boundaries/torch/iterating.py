"""The hooks around a DataLoader's iterator by which its run is watched. They add little to a healthy batch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.watcher import Watcher, active, active_shortening
from ipython_pickleviz.boundaries.torch import failures, passes, traffic
from ipython_pickleviz.boundaries.torch.watching import WHAT, watch_of
from ipython_pickleviz.recording import fetching, slot
from ipython_pickleviz.report.errors import PickleCheckError


@contextmanager
def examining(watcher: Watcher) -> Iterator[None]:
    """The order matters: torch's error for a worker that dies meanwhile must not pass for a fault of ours."""
    with watcher.runner.working(), watcher.contained(WHAT):
        yield


def _on_next(original: Callable[..., Any], iterator: Any) -> Any:
    __tracebackhide__ = True
    watch = watch_of(iterator)
    if real_time.monotonic() >= watch.next_look and passes.has_enough_to_judge(iterator) and (watcher := active()):
        with examining(watcher):
            watch.look(watcher)
    watch.waiting_since = real_time.monotonic()
    try:
        if (shortening := active_shortening()) is not None:
            return passes.next_batch(original, iterator, shortening)
        return original(iterator)
    except PickleCheckError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        if not _is_end_of_epoch(iterator, error) and (watcher := active()) is not None:
            with examining(watcher):
                watch.on_error(iterator, error, watcher)
        raise
    finally:
        watch.waiting_since = None


def _is_end_of_epoch(iterator: Any, error: BaseException) -> bool:
    """A ``StopIteration`` from ``__getitem__`` ends it too, but is an error. From a worker, it has a message."""
    if type(error) is not StopIteration:
        return False
    return failures.is_stream(iterator) or not (error.args or fetching.stop_in(error, 0))


def wait_for_batch(original: Callable[..., Any], iterator: Any, timeout: float = 5.0) -> Any:
    """Call torch's ``_try_get_data``, and break its wait in two if the batch becomes late during it."""
    __tracebackhide__ = True
    watch, watcher = watch_of(iterator), active()
    if watch.waiting_since is None:  # A loader also waits as an epoch begins, for workers to say that they are ready.
        watch.waiting_since = real_time.monotonic()
    if watcher is None or (until_late := watch.seconds_until_late(watcher.options.timeout)) >= timeout:
        return original(iterator, timeout)
    deadline = real_time.monotonic() + timeout
    success, data = original(iterator, max(until_late, 0))
    if success or traffic.has_lost_message(iterator):
        return success, data
    with examining(watcher):
        watch.on_late(iterator, watcher)
    return wait_for_batch(original, iterator, max(deadline - real_time.monotonic(), 0))


def _on_shutdown(original: Callable[..., None], iterator: Any) -> None:
    __tracebackhide__ = True
    watcher = None if sys.is_finalizing() or getattr(iterator, "_shutdown", True) else active()
    if watcher is None or watch_of(iterator).is_left_over:
        return original(iterator)
    with examining(watcher):
        watch_of(iterator).before_shutdown(iterator, watcher)
    original(iterator)
    with examining(watcher):
        watch_of(iterator).after_shutdown(iterator, watcher)
    return None


def _on_fetch(original: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
    """With no workers, the position in the batch is kept in this process."""
    __tracebackhide__ = True
    return fetching.fetch_and_follow(original, fetcher, indices, [slot.WHOLE_BATCH])


def install(module: Any, patches: Patches) -> None:
    patches.wrap(module._BaseDataLoaderIter, "__next__", _on_next)
    patches.wrap(module._utils.fetch._MapDatasetFetcher, "fetch", _on_fetch)
    install_for_workers(module._MultiProcessingDataLoaderIter, patches)


def install_for_workers(iterator_class: type, patches: Patches) -> None:
    patches.wrap(iterator_class, "_shutdown_workers", _on_shutdown)
