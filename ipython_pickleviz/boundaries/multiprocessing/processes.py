"""``multiprocessing.Process``, and ``torch.multiprocessing.spawn``, which starts one for each rank."""

from __future__ import annotations

import dataclasses
import multiprocessing
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core import going_first, jobs, supervisors
from ipython_pickleviz.boundaries.core.arguments import call_arguments
from ipython_pickleviz.boundaries.core.libraries import Library, is_owned
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import Scope, locals_of
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.tracebacks import where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.tasks import Tasks
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument

_RANKS = "torch.multiprocessing.spawn"


def starting_plan(site: Site, arguments: list[Argument], scope: Scope, watcher: Watcher) -> Plan:
    """Objects that go with a new process; ``site.target`` is the start method really in force."""
    method = watcher.start_method(site.target)
    job = jobs.start_job(site.label, arguments, scope, method, as_if=method != site.target)
    return dataclasses.replace(site, action="inherit" if method == "fork" else "send", target=method), job


def starting_call(sent: Mapping[str, object], real: str, watcher: Watcher, not_run: str) -> Tasks:
    """The same objects, for a comparison."""
    return Tasks(sent, multiprocessing.get_context(watcher.method_to_compare(real)), "", not_run=not_run)


def _is_rank(process: Any) -> bool:
    target = process._target
    return getattr(target, "__module__", "") == _RANKS and getattr(target, "__name__", "") == "_wrap"


def plans(process: Any, watcher: Watcher) -> list[Plan]:
    scope = watcher.scope()
    method = process._start_method or start_method()
    if _is_rank(process):
        function, _, args, _ = process._args
        site = Site(Behaviour(runs_function=True), _RANKS, "send", method, workers=1, stack=scope.stack)
        return [starting_plan(site, call_arguments(scope, "fn", function, args), scope, watcher)]
    arguments = call_arguments(scope, "target", process._target, process._args, process._kwargs)
    if not reflect.class_module(type(process)).startswith("multiprocessing."):
        arguments.append(scope.argument("process", process))
    site = Site(Behaviour(runs_function=True), "Process", "send", method, workers=1, stack=scope.stack)
    return [starting_plan(site, arguments, scope, watcher)] if arguments else []


def is_users(process: Any) -> bool:
    """False for the workers of loaders and pools, which are judged at their own calls."""
    in_pool = str(getattr(process._target, "__module__", "")).startswith(("multiprocessing.", "concurrent.futures."))
    return not in_pool and not is_owned(process)


def _on_start(original: Callable[..., None], process: Any) -> None:
    __tracebackhide__ = True
    watcher = active()
    if watcher is None or multiprocessing.current_process().daemon:
        return original(process)
    with watcher.contained("a process"):
        if process._popen is None and is_users(process):
            _judge(process, watcher)
    with going_first.starting(watcher):
        return original(process)


def _judge(process: Any, watcher: Watcher) -> None:
    __tracebackhide__ = True
    values = process._args[0:3:2] if _is_rank(process) else (process._target, process._args, process._kwargs, process)
    key = "process", process._start_method, outline(values)
    roots = dict(zip(("target", "args", "kwargs"), values, strict=False))
    method = process._start_method or start_method()
    if not reflect.class_module(type(process)).startswith("multiprocessing."):
        own = {name: value for name, value in vars(process).items() if not name.startswith("_")}
        roots |= {"type(process)": type(process), "vars(process)": own}
    describe = partial(
        starting_call,
        roots,
        method,
        watcher,
        ("a `Process` returns no result, and running it twice could repeat what it does"),
    )
    watcher.count_call(_RANKS if _is_rank(process) else "Process", describe)
    watcher.cross(lambda: plans(process, watcher), key, pickled=going_first.at_start(method), call=describe)
    if _is_rank(process):
        process._args = (watcher.listener.function_for_rank(process._args[0]), *process._args[1:])


def _install(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseProcess, "start", _on_start)
    supervisors.watch_processes(module, patches)


def _at_frame(frame: FrameType, _: BaseException, watcher: Watcher) -> list[Plan]:
    process = locals_of(frame).get("self") if where(frame) == ("multiprocessing.process", "start") else None
    return plans(process, watcher) if process is not None and is_users(process) else []


LIBRARY = Library(hooks={"multiprocessing.process": _install}, at_frame=_at_frame)
