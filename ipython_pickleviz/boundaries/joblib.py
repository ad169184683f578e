"""joblib's backends: loky, which sends tasks with cloudpickle, and ``multiprocessing``, which uses pickle."""

from __future__ import annotations

import multiprocessing
import pickle
import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters import inherited
from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core import jobs, pool_record, supervisors
from ipython_pickleviz.boundaries.core.arguments import call_arguments
from ipython_pickleviz.boundaries.core.carriers import Carrier, unwrapped
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import Scope, locals_of, user_stack
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.tasks import Task, name_of
from ipython_pickleviz.boundaries.core.tracebacks import Frames, on_line, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.task_worker import FIRST_TASKS, PoolTask
from ipython_pickleviz.proof.tasks import FORKING_PICKLER, Tasks
from ipython_pickleviz.recording.tasks import Chunk
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.picklers.depth import stack_depth
from ipython_pickleviz.trial.picklers.native import NativeEngine

_LOKY = "joblib.externals.loky"
_DOES = Behaviour(runs_function=True, wrapper="delayed", pickles_in_thread=True)
_first_chunk: weakref.WeakKeyDictionary[Any, Chunk] = weakref.WeakKeyDictionary()
"""For each backend, of the call that it is running."""


def _arguments(tasks: list[tuple[Any, Any, Any]], scope: Scope) -> list[Argument]:
    """Each task is a function, its arguments and its keywords."""
    others = [scope.argument("tasks", tasks)] if len(tasks) > 1 else []
    return [*call_arguments(scope, "function", *tasks[0]), *others]


def _call(items: list[tuple[Any, Any, Any]], context: Any, pickler: str) -> Tasks:
    """For a comparison. joblib sends a memory map by the name of its file, so that it stays shared."""
    sent = dict(zip(("function", "args", "kwargs"), items[0], strict=True))
    tasks = [PoolTask(*item, position=at) for at, item in enumerate(items[:FIRST_TASKS])]
    return Tasks(sent, context, pickler, tasks, keeps_shared_memory=True)


def _begin(backend: Any, pool: Any, batch: Any, trials: list[int], watcher: Watcher) -> None:
    if trials and backend.parallel.n_dispatched_tasks == len(batch):
        record = pool_record.record_for(pool, watcher)
        _first_chunk[backend] = record.begin_map(watcher, trials[0], batch.items[0][0], None)


def _carry(backend: Any, batch: Any, task: Task | None = None) -> None:
    """``Parallel`` has counted this batch's tasks already."""
    if (chunk := _first_chunk.get(backend)) is not None:
        chunk = chunk._replace(first=backend.parallel.n_dispatched_tasks - len(batch))
        carriers = {id(function): Carrier(function, chunk, task) for function, _, _ in batch.items}
        batch.items = [(carriers[id(function)], args, kwargs) for function, args, kwargs in batch.items]


def _pool_plans(tasks: list[tuple[Any, Any, Any]], watcher: Watcher, pool: Any = None) -> list[Plan]:
    scope, method = watcher.scope(), watcher.start_method(start_method(pool and pool._ctx))
    site = Site(_DOES, "joblib.Parallel", "send", method, workers=pool._processes if pool else 0, stack=scope.stack)
    worker, handles = Worker(fresh=method != "fork"), inherited.for_globals(method)
    return [(site, jobs.queue_job(site.label, _arguments(tasks, scope), scope, worker, also=handles))]


def _on_pool_submit(original: Callable[..., Any], backend: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if (watcher := active()) is not None:
        with watcher.contained("`joblib.Parallel`"):
            if user_stack():
                pool = backend._pool
                context = multiprocessing.get_context(watcher.method_to_compare(start_method(pool._ctx)))
                call = watcher.count_call("joblib.Parallel", partial(_call, batch.items, context, FORKING_PICKLER))
                like = "joblib's pool", outline(batch.items[0])
                planned = partial(_pool_plans, batch.items, watcher, pool)
                trials = watcher.cross(planned, (id(pool), like), [pool], like=like, pickled="as a task", call=call)
                _begin(backend, pool, batch, trials, watcher)
            _carry(backend, batch)
    return original(backend, batch, *args, **kwargs)


def plans(tasks: list[tuple[Any, Any, Any]], watcher: Watcher, workers: int = 0) -> list[Plan]:
    scope = watcher.scope()
    arguments = _arguments(tasks, scope)
    pickler = sys.modules[f"{_LOKY}.backend.reduction"].get_loky_pickler()
    engine = NativeEngine(pickler, pickle.HIGHEST_PROTOCOL, stack_depth())
    site = Site(_DOES, "joblib.Parallel", "send", "loky", "cloudpickle", workers, stack=scope.stack)
    worker = Worker(fresh=True, runs_script=False)
    return [(site, jobs.make_job(site.label, arguments, scope, engine, worker=worker, rehearse=True))]


def _on_submit(original: Callable[..., Any], backend: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    # Later batches are sent from one of loky's own threads, which must not be stopped.
    if (watcher := active()) is not None:
        with watcher.contained("`joblib.Parallel`"):
            if user_stack():
                context, pickler = sys.modules[f"{_LOKY}.backend"].get_context("loky"), f"{_LOKY}.backend.reduction"
                call = watcher.count_call("joblib.Parallel", partial(_call, batch.items, context, pickler))
                like = "joblib.Parallel", outline(batch.items[0])
                planned = partial(plans, batch.items, watcher, backend._workers._max_workers)
                trials = watcher.cross(planned, (id(backend), like), [backend], like=like, call=call)
                _begin(backend, backend._workers, batch, trials, watcher)
            places = f"{_LOKY}.process_executor", f"{_LOKY}.backend.reduction:get_loky_pickler"
            _carry(backend, batch, Task(_DOES, "joblib.Parallel", "loky", name_of(batch.items[0][0]), True, *places))
    return original(backend, batch, *args, **kwargs)


def _on_unsendable(original: Callable[..., None], queue: Any, error: Exception, item: Any) -> None:
    """A later task has failed. The cell is about to get loky's own error, which the trial explains."""
    watcher = active()
    is_foreseen = watcher is not None and bool(watcher.trials) and watcher.trials[-1].stops
    if watcher is not None and not is_foreseen:
        with watcher.contained("`joblib.Parallel`"):
            tasks = [(unwrapped(function), args, kwargs) for function, args, kwargs in item.fn.items]
            watcher.run(plans(tasks, watcher))
    original(queue, error, item)


def _in_traceback(frames: Frames, watcher: Watcher) -> list[Plan]:
    """It pickles in a thread of its own, so the task is taken from what the calling line names."""
    calls = [locals_of(frame).get("self") for frame, _ in frames if where(frame) == ("joblib.parallel", "__call__")]
    named = list(on_line(frames)) if calls else []
    own = [
        it for it in named if callable(it) and not origins.definition_of(it).module.startswith(("joblib.", "builtins"))
    ]
    if not own:
        return []
    tasks = [(own[0], tuple(filter(reflect.is_container, named)), dict[str, object]())]
    backend = reflect.class_qualname(type(reflect.instance_dict(calls[0]).get("_backend")))
    return _pool_plans(tasks, watcher) if backend == "MultiprocessingBackend" else plans(tasks, watcher)


def _owns(worker: object) -> bool:
    target = str(getattr(getattr(worker, "_target", None), "__module__", ""))
    return any(name.startswith(("joblib.", "loky.")) for name in (target, *reflect.lineage(type(worker))))


def _install(module: ModuleType, patches: Patches) -> None:
    if "joblib.parallel" not in sys.modules:  # a module of the user's own
        return
    backends = sys.modules["joblib._parallel_backends"]
    name = "submit" if "submit" in vars(backends.LokyBackend) else "apply_async"
    patches.wrap(backends.LokyBackend, name, _on_submit)
    patches.wrap(backends.MultiprocessingBackend, name, _on_pool_submit)
    executors = sys.modules[f"{_LOKY}.process_executor"]
    patches.wrap(executors._SafeQueue, "_on_queue_feeder_error", _on_unsendable)
    supervisors.watch_executors(executors, patches)


LIBRARY = Library(hooks={"joblib": _install}, in_traceback=_in_traceback, owns=_owns)
