"""The pools of ``multiprocess``, on which pathos is built. They send with dill."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core import supervisors
from ipython_pickleviz.boundaries.core.arguments import call_arguments
from ipython_pickleviz.boundaries.core.carriers import Carrier
from ipython_pickleviz.boundaries.core.dill_workers import send_plan
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.memory import kinds, outline
from ipython_pickleviz.boundaries.core.naming import Scope, locals_of
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.tracebacks import Frames, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.boundaries.multiprocessing.pools import (
    call_of,
    first_chunk,
    task_arguments,
    task_in,
    tasks_in,
    uses_processes,
    wrap_tasks,
)
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.task_worker import PoolTask
from ipython_pickleviz.proof.tasks import Mapped
from ipython_pickleviz.recording.tasks import Chunk
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument

_DOES = Behaviour(runs_function=True, pool_starts="when built", pickles_in_thread=True)
_PATHOS = ("map", "imap", "uimap", "amap", "pipe", "apipe")
_in_pathos: weakref.WeakKeyDictionary[Any, Chunk | None] = weakref.WeakKeyDictionary()
"""The pools to which pathos is handing a call that has been judged in its own terms, with that call's first chunk."""


def _plan(label: str, pool: Any, arguments: list[Argument], scope: Scope, watcher: Watcher) -> list[Plan]:
    method = watcher.start_method(start_method(pool and pool._ctx, sys.modules["multiprocess"]))
    site = Site(_DOES, label, "send", method, workers=pool._processes if pool else 0, stack=scope.stack)
    return [send_plan(site, arguments, scope, method)]


def _cross(
    label: str,
    pool: Any,
    values: dict[str, Any],
    arguments: Callable[[Scope], list[Argument]],
    tasks: Callable[[], list[PoolTask] | Mapped],
    watcher: Watcher,
) -> list[int]:
    __tracebackhide__ = True

    def plans() -> list[Plan]:
        scope = watcher.scope()
        return _plan(label, pool, arguments(scope), scope, watcher)

    call = watcher.count_call(label, lambda: call_of(pool, values, tasks(), watcher, sys.modules["multiprocess"]))
    like = label, id(pool), outline([values["func"]]), kinds(list(values.values()))
    return watcher.cross(plans, like=like, pickled="as a task", call=call)


def _pathos_tasks(args: tuple[Any, ...], kwargs: dict[str, Any], *, maps: bool) -> list[PoolTask] | Mapped:
    return Mapped(args[0], args[1:]) if maps else [PoolTask(args[0], args[1:], kwargs)]


def _judge(label: str, pool: Any, given: dict[str, Any], watcher: Watcher) -> None:
    __tracebackhide__ = True
    chunk = _in_pathos.get(pool)
    if pool not in _in_pathos:
        values = {name: given.get(name) for name in ("func", "args", "kwds")}
        values["iterable"] = given["iterable"] if type(given.get("iterable")) in (list, tuple) else None
        arguments, tasks = partial(task_arguments, given, watcher), partial(tasks_in, label, dict(given))
        trials = _cross(f"multiprocess.{label}", pool, values, arguments, tasks, watcher)
        chunk = first_chunk(pool, given, trials, watcher)
    if chunk is not None:
        given["func"] = Carrier(given["func"], chunk)


def _on_pathos(name: str) -> Callable[..., Any]:
    def hook(original: Callable[..., Any], outer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """pathos wraps the function in a lambda, and zips its arguments."""
        __tracebackhide__ = True
        if (watcher := active()) is None or not args:
            return original(outer, *args, **kwargs)
        pool, maps = None, "map" in name
        with watcher.contained(f"`ProcessPool.{name}`"):
            pool = outer._serve()
            sent = [each for each in args[1:] if not maps or type(each) in (list, tuple)]
            keywords = {} if maps else kwargs
            values = {"func": args[0], "args": sent, "kwds": keywords}
            chunk = None
            if not maps or all(sent):
                arguments = partial(call_arguments, name="f", function=args[0], args=sent, kwargs=keywords)
                tasks = partial(_pathos_tasks, args, keywords, maps=maps)
                trials = _cross(f"ProcessPool.{name}", pool, values, arguments, tasks, watcher)
                given = {"func": args[0], "iterable": args[1]} if maps and args[1:] else {"func": args[0]}
                chunk = first_chunk(pool, given, trials, watcher)
            _in_pathos[pool] = chunk
        try:
            return original(outer, *args, **kwargs)
        finally:
            if pool is not None:
                _in_pathos.pop(pool, None)

    return hook


def _in_traceback(frames: Frames, watcher: Watcher) -> list[Plan]:
    if not any(where(frame)[0] == "multiprocess.pool" for frame, _ in frames):
        return []
    scope = watcher.scope()
    selves = (locals_of(frame).get("self") for frame, _ in frames)
    pool = next((it for it in selves if "multiprocess.pool.Pool" in reflect.lineage(type(it))), None)
    if pool is not None and not uses_processes(pool):
        return []
    sent = [locals_of(frame).get("obj") for frame, _ in frames if where(frame) == ("multiprocess.reduction", "dumps")]
    if not sent or not (arguments := task_in(sent[0], scope)):
        return []
    if getattr(function := arguments[0].value, "__module__", "") == "pathos.helpers.mp_helper":
        arguments[0] = scope.argument("f", function.__closure__[0].cell_contents)  # type: ignore[attr-defined]
    return _plan("multiprocess.Pool", pool, arguments, scope, watcher)


def _install_pool(module: ModuleType, patches: Patches) -> None:
    wrap_tasks(module.Pool, patches, _judge)
    supervisors.watch_pools(module, patches)


def _install_pathos(module: ModuleType, patches: Patches) -> None:
    for name in _PATHOS:
        patches.wrap(module.ProcessPool, name, _on_pathos(name))


LIBRARY = Library(
    hooks={
        "multiprocess.pool": _install_pool,
        "pathos.multiprocessing": _install_pathos,
    },
    in_traceback=_in_traceback,
)
