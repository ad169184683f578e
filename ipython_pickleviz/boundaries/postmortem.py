"""Recover a crossing from the traceback of the error that it raised."""

from __future__ import annotations

import itertools
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress

from ipython_pickleviz.boundaries import dumps
from ipython_pickleviz.boundaries.core import going_first, results
from ipython_pickleviz.boundaries.core.libraries import libraries
from ipython_pickleviz.boundaries.core.naming import is_users
from ipython_pickleviz.boundaries.core.tracebacks import Frames, where
from ipython_pickleviz.boundaries.core.watcher import Watcher
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.errors import PickleCheckError

_SIGNS = ("pickl", "serializ", "fds_to_keep", "too many fds", "semlock")
_WITH_WORKERS = (
    *("torch.utils.data.dataloader", "torch.utils.data._utils", "torchdata.stateful_dataloader"),
    *("multiprocessing.pool", "multiprocess.pool", "concurrent.futures", "joblib.parallel"),
    "datasets.utils.py_utils.iflatmap_unordered",
)
_DIED = re.compile(
    r"(?<![a-z_/])pickl(e|ing)(?!check|viz)|unpicklable|exited unexpectedly|BrokenProcessPool"
    r"|TerminatedWorker|ProcessExited|abruptly|killed by signal|MaybeEncodingError|un-serialize|bootstrapping phase"
    r"|Can't get (local object|attribute)",
    re.IGNORECASE,
)


def chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that are chained to it or grouped in it."""
    pending, seen = [error], set[int]()
    while pending and len(seen) < 50:
        if id(link := pending.pop(0)) not in seen:
            seen.add(id(link))
            yield link
            grouped = reflect.lineage(type(link)).count("BaseExceptionGroup") and link.exceptions  # type: ignore[attr-defined]
            pending += [other for other in (link.__cause__, link.__context__, *(grouped or ())) if other is not None]


def whole_text(error: BaseException) -> str:
    """Its message on one line. That of a worker's error may hold a whole traceback."""
    with suppress(Exception):
        return " ".join(str(error).split())
    return ""


def looks_like_pickling(error: BaseException, *quotes: str) -> bool:
    """Whether it, or an error chained to it, has the wording of a failed crossing or holds one of the quotes."""
    signs = [sign for library in libraries() for sign in library.signs]
    for link in chain(error):
        with suppress(Exception):
            if results.is_marked(link) or going_first.is_marked(link):
                return True
            text = f"{reflect.class_qualname(type(link))}: {link}".lower()
            if any(sign.lower() in text for sign in (*_SIGNS, *signs, *quotes)) or _DIED.search(text):
                return True
    return False


def is_ours_to_explain(error: BaseException) -> bool:
    """Whether it is a failure to pickle, a broken pool or a dead worker, and not the error of another check."""
    links = list(chain(error))
    texts = (reflect.error_text(link) for link in links)
    return not any(isinstance(link, PickleCheckError) for link in links) and any(map(_DIED.search, texts))


def explain(error: BaseException, watcher: Watcher, *, libraries_too: bool = True) -> list[int]:
    """Run the trial of the outermost crossing in the traceback. Returns the numbers of the trials."""
    outer = list(traceback.walk_tb(error.__traceback__))
    for link in chain(error):
        frames = list(traceback.walk_tb(link.__traceback__))
        watcher.traceback = (frames if any(is_users(frame) for frame, _ in frames) else outer)[::-1]
        try:
            numbers = _of_a_library(link, frames, watcher) if libraries_too else []
            if not numbers and not isinstance(link, (OSError, MemoryError)):
                numbers = dumps.explain(link, frames, watcher)
            if numbers:
                return numbers
        finally:
            watcher.traceback = None
        if not libraries_too:  # nothing says that an error which was handled on the way matters
            break
    return []


def explain_stop(error: BaseException, watcher: Watcher) -> None:
    """For an error that was not about pickling, and was raised while no check was watching."""
    frames = list(traceback.walk_tb(error.__traceback__))
    watcher.traceback = frames[::-1]
    try:
        for library in libraries():
            library.explain_stop(error, frames, watcher)
    finally:
        watcher.traceback = None


def came_through_workers(error: BaseException) -> bool:
    """Whether it has left a loader or a pool."""
    frames = (frame for link in chain(error) for frame, _ in traceback.walk_tb(link.__traceback__))
    return any(".".join(where(frame)).startswith(_WITH_WORKERS) for frame in frames)


def _of_a_library(error: BaseException, frames: Frames, watcher: Watcher) -> list[int]:
    if numbers := results.record_marked(error, watcher) or going_first.examine_marked(error, watcher):
        return numbers
    at_frames = (library.at_frame(frame, error, watcher) for frame, _ in frames for library in libraries())
    in_all = (library.in_traceback(frames, watcher) for library in libraries())
    return watcher.run(next(filter(None, itertools.chain(at_frames, in_all)), []))
