"""Recover a crossing from the traceback of the error that it raised."""

from __future__ import annotations

import ast
import dataclasses
import linecache
import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, FunctionType, MethodType
from typing import Any

from ipython_pickleviz.boundaries import joblib
from ipython_pickleviz.boundaries.core import jobs, results
from ipython_pickleviz.boundaries.core.naming import Scope, is_users, locals_of, variables_of
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher
from ipython_pickleviz.boundaries.datasets import calls
from ipython_pickleviz.boundaries.multiprocessing import pools, processes
from ipython_pickleviz.boundaries.torch import dataloader, traffic
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Site
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.picklers.copying import CopyEngine
from ipython_pickleviz.trial.picklers.native import NativeEngine

Frames = list[tuple[FrameType, int]]
_SIGNS = ("pickl", "exited unexpectedly", "serializ", "fds_to_keep", "too many fds", "brokenprocesspool", "semlock")
_STACKED = "functions with out=... arguments don't support automatic differentiation"
"""How a worker fails to put tensors with a graph into shared memory, before it gets to pickle them."""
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
    for link in chain(error):
        with suppress(Exception):
            if results.is_marked(link):
                return True
            text = f"{reflect.class_qualname(type(link))}: {link}".lower()
            if any(sign.lower() in text for sign in (*_SIGNS, _STACKED, *quotes)):
                return True
    return False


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
            plans = next(filter(None, (_at_boundary(frame, link, watcher) for frame, _ in frames)), None)
            plans = plans or _in_pool(link, frames, watcher) or (_in_dump(frames, watcher) if bare_dumps else [])
            if plans:
                return watcher.run(plans)
        finally:
            watcher.traceback = None
    return []


def _where(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


def _at_boundary(frame: FrameType, error: BaseException, watcher: Watcher) -> list[Plan]:
    module, name = _where(frame)
    if module.startswith("datasets."):
        return calls.plans_for_frame(frame, watcher)
    if not module.startswith(("torch.utils.data.", "torchdata.", "multiprocessing.process")):
        return []
    this = locals_of(frame).get("self")
    if dataloader.is_loader(this) or dataloader.is_iterator(this):
        scope = watcher.scope()
        loader = this if dataloader.is_loader(this) else _loader_of(this, scope)
        if _STACKED in str(error) and dataloader.is_loader(loader):
            site, arguments = dataloader.describe(loader, scope)
            items = getattr(loader, "batch_size", None) or 1
            return [traffic.sample_plan(loader, site, arguments[0], scope, items, collated=False)]
        watcher.note(scope.expression(loader, "loader")[0], dataloader.RETURN_UNCHECKED)
        plans = dataloader.plans(loader, scope, watcher.options, started=False, asked=True)
        return [(dataclasses.replace(site, started=True), job) for site, job in plans]
    if (module, name) == ("multiprocessing.process", "start") and processes.is_users(this):
        return processes.plans(this, watcher)
    return []


def _loader_of(iterator: Any, scope: Scope) -> Any:
    candidates = (value for within in (*scope.inner, scope.variables) for value in list(within.values()))
    loaders: Iterator[Any] = (value for value in candidates if dataloader.is_loader(value))
    same = [loader for loader in loaders if loader._index_sampler is iterator._index_sampler]
    return same[0] if same else dataloader.remains(iterator)


def _in_pool(error: BaseException, frames: Frames, watcher: Watcher) -> list[Plan]:
    """A pool pickles in a thread of its own, and the error keeps that thread's frames if it was raised there."""
    modules = [_where(frame)[0] for frame, _ in frames]
    scope = watcher.scope()
    if any(module.startswith("joblib.") for module in modules):
        functions = [value for value in _on_line(frames) if type(value) in (FunctionType, MethodType)]
        own = [value for value in functions if not reflect.text(value.__module__).startswith("joblib.")]
        others = tuple(value for value in _on_line(frames) if reflect.is_container(value))
        return joblib.plans([(own[0], others, {})], watcher) if own else []
    if not any(module.startswith(("multiprocessing.pool", "concurrent.futures.")) for module in modules):
        return []
    named = list(_on_line(frames))
    in_scope = [value for within in (*scope.inner, scope.variables) for value in list(within.values())]
    kinds = {"multiprocessing.pool.Pool", "concurrent.futures.process.ProcessPoolExecutor"}
    candidates = *(locals_of(frame).get("self") for frame, _ in frames), *named, *in_scope[::-1]
    pool = next((value for value in candidates if not kinds.isdisjoint(reflect.lineage(type(value)))), None)
    sent = [
        locals_of(frame).get("obj") for frame, _ in frames if _where(frame) == ("multiprocessing.reduction", "dumps")
    ]
    arguments = _task(sent[0], scope) if sent else []
    arguments = arguments or [
        scope.argument("fn", value) for value in named if type(value) in (FunctionType, MethodType)
    ]
    if pool is None or not arguments:
        return []
    return [pools.task_plan(reflect.class_qualname(type(pool)), pool, arguments, scope, watcher)]


def _task(message: Any, scope: Scope) -> list[Argument]:
    if type(message) is tuple and len(message) == 5:
        _, _, function, args, kwargs = message
        if getattr(function, "__name__", "") in ("mapstar", "starmapstar"):
            function, args = args[0]
        return processes.call_arguments(scope, "func", function, args, kwargs)
    held = reflect.instance_dict(message)
    return processes.call_arguments(scope, "fn", held["fn"], held["args"], held["kwargs"]) if "fn" in held else []


def _in_dump(frames: Frames, watcher: Watcher) -> list[Plan]:
    scope = watcher.scope()
    for frame, _ in frames:
        if _where(frame) == ("copy", "deepcopy"):
            site = Site("object", "copy.deepcopy", "copy", "deepcopy", "deepcopy", stack=scope.stack)
            return [
                (site, jobs.make_job(site.label, [scope.argument("obj", locals_of(frame)["x"])], scope, CopyEngine()))
            ]
        if library := _DUMPERS.get(_where(frame)):
            return _dump_plan(library, locals_of(frame).get("obj"), scope)
    for frame, call in _calls(frames):  # the C pickler leaves no frame, so read the line that called it
        name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
        if name in ("dump", "dumps") and call.args and (values := list(_values(call.args[0], frame))):
            whole = isinstance(call.args[0], (ast.Name, ast.Attribute))
            return [plan for value in values[: 1 if whole else 5] for plan in _dump_plan("pickle", value, scope)]
    return []


def _dump_plan(library: str, value: object, scope: Scope) -> list[Plan]:
    """Nobody was about to load it, so that is not rehearsed."""
    site = Site("object", f"{library}.dump", "send", library, library, stack=scope.stack)
    arguments = [scope.argument("obj", value)]
    engine = (
        NativeEngine(pickle.Pickler) if library == "pickle" else jobs.library_job("", arguments, scope, library).engine
    )
    return [(site, jobs.make_job(site.label, arguments, scope, engine))]


def _calls(frames: Frames) -> Iterator[tuple[FrameType, ast.Call]]:
    """The calls around the line on which each of the user's frames stopped, from the innermost frame outwards."""
    for frame, line in reversed(frames):
        if is_users(frame):
            with suppress(SyntaxError, ValueError):
                nodes = ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename))))
                calls = (node for node in nodes if isinstance(node, ast.Call))
                yield from ((frame, call) for call in calls if call.lineno <= line <= (call.end_lineno or 0))


def _on_line(frames: Frames) -> Iterator[Any]:
    return iter({id(value): value for frame, call in _calls(frames) for value in _values(call, frame)}.values())


def _values(node: ast.AST, frame: FrameType) -> Iterator[object]:
    """The objects that an expression names, found without evaluating it."""
    missing = object()

    def resolve(part: ast.AST) -> object:
        if isinstance(part, ast.Name):
            return variables.get(part.id, missing)
        if isinstance(part, ast.Attribute):
            return reflect.instance_dict(resolve(part.value)).get(part.attr, missing)
        return missing

    variables = variables_of(frame)
    pending = [node]
    while pending:
        part = pending.pop(0)
        if (value := resolve(part)) is missing:
            pending += ast.iter_child_nodes(part)
        elif not reflect.is_a(value, type(sys), type):
            yield value
