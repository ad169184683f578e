"""Recover a crossing from the traceback of the error that it raised."""

from __future__ import annotations

import ast
import itertools
import pickle
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress

from ipython_pickleviz.boundaries.core import jobs, results
from ipython_pickleviz.boundaries.core.libraries import libraries
from ipython_pickleviz.boundaries.core.naming import Scope, locals_of
from ipython_pickleviz.boundaries.core.tracebacks import Frames, calls_in, named_by, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.picklers.copying import CopyEngine
from ipython_pickleviz.trial.picklers.native import NativeEngine

_SIGNS = ("pickl", "serializ", "fds_to_keep", "too many fds", "semlock")
_DIED = re.compile(
    r"(?<![a-z_/])pickl(e|ing)(?!check|viz)|unpicklable|exited unexpectedly|BrokenProcessPool"
    r"|TerminatedWorker|ProcessExited|abruptly|killed by signal|MaybeEncodingError|un-serialize|bootstrapping phase"
    r"|Can't get (local object|attribute)",
    re.IGNORECASE,
)
_DUMPERS = {
    ("dill._dill", "dump"): "dill",
    ("cloudpickle.cloudpickle", "dump"): "cloudpickle",
    ("cloudpickle.cloudpickle_fast", "dump"): "cloudpickle",
    ("torch.serialization", "save"): "pickle",
}


def chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that are chained to it or grouped in it."""
    pending, seen = [error], set[int]()
    while pending and len(seen) < 50:
        if id(link := pending.pop(0)) not in seen:
            seen.add(id(link))
            yield link
            grouped = reflect.lineage(type(link)).count("BaseExceptionGroup") and link.exceptions  # type: ignore[attr-defined]
            pending += [other for other in (link.__cause__, link.__context__, *(grouped or ())) if other is not None]


def looks_like_pickling(error: BaseException, *quotes: str) -> bool:
    """Whether it, or an error chained to it, has the wording of a failed crossing or holds one of the quotes."""
    signs = [sign for library in libraries() for sign in library.signs]
    for link in chain(error):
        with suppress(Exception):
            if results.is_marked(link):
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


def explain(error: BaseException, watcher: Watcher, *, bare_dumps: bool) -> list[int]:
    """Run the trial of the outermost crossing in the traceback. Returns the numbers of the trials.

    ``bare_dumps`` also admits the user's own calls of a pickler or of ``deepcopy``.
    """
    for link in chain(error):
        frames = list(traceback.walk_tb(link.__traceback__))
        watcher.traceback = frames[::-1]
        try:
            if numbers := results.record_marked(link, watcher):
                return numbers
            at_frames = (library.at_frame(frame, link, watcher) for frame, _ in frames for library in libraries())
            in_all = (library.in_traceback(frames, watcher) for library in libraries())
            plans = next(filter(None, itertools.chain(at_frames, in_all)), None)
            plans = plans or (_in_dump(frames, watcher) if bare_dumps else [])
            if plans:
                return watcher.run(plans)
        finally:
            watcher.traceback = None
    return []


def _in_dump(frames: Frames, watcher: Watcher) -> list[Plan]:
    scope = watcher.scope()
    for frame, _ in frames:
        if where(frame) == ("copy", "deepcopy"):
            site = Site(Behaviour(supposed=True), "copy.deepcopy", "copy", "deepcopy", "deepcopy", stack=scope.stack)
            return [
                (site, jobs.make_job(site.label, [scope.argument("obj", locals_of(frame)["x"])], scope, CopyEngine()))
            ]
        if library := _DUMPERS.get(where(frame)):
            return _dump_plan(library, locals_of(frame).get("obj"), scope)
    for frame, call in calls_in(frames):  # the C pickler leaves no frame, so read the line that called it
        name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
        if name in ("dump", "dumps") and call.args and (values := list(named_by(call.args[0], frame))):
            whole = isinstance(call.args[0], (ast.Name, ast.Attribute))
            return [plan for value in values[: 1 if whole else 5] for plan in _dump_plan("pickle", value, scope)]
    return []


def _dump_plan(library: str, value: object, scope: Scope) -> list[Plan]:
    """Nobody was about to load it, so that is not rehearsed."""
    site = Site(Behaviour(supposed=True), f"{library}.dump", "send", library, library, stack=scope.stack)
    arguments = [scope.argument("obj", value)]
    engine = (
        NativeEngine(pickle.Pickler) if library == "pickle" else jobs.library_job("", arguments, scope, library).engine
    )
    return [(site, jobs.make_job(site.label, arguments, scope, engine))]
