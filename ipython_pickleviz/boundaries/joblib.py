"""joblib's default backend, loky, which sends tasks with cloudpickle."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.core import jobs, probes
from ipython_pickleviz.boundaries.core.arguments import call_arguments
from ipython_pickleviz.boundaries.core.carriers import Carrier, unwrapped
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import user_stack
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.tasks import Task, name_of
from ipython_pickleviz.boundaries.core.tracebacks import Frames, on_line, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.view import Question, View
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.picklers.depth import stack_depth
from ipython_pickleviz.trial.picklers.native import NativeEngine

_LOKY = "joblib.externals.loky"
_DOES = Behaviour(runs_function=True, wrapper="delayed", pickles_in_thread=True)


def plans(tasks: list[tuple[Any, Any, Any]], watcher: Watcher, workers: int = 0) -> list[Plan]:
    """Each task is a function, its arguments and its keywords."""
    scope = watcher.scope()
    arguments = call_arguments(scope, "function", *tasks[0])
    if len(tasks) > 1:
        arguments.append(scope.argument("tasks", tasks))
    pickler = sys.modules[f"{_LOKY}.backend.reduction"].get_loky_pickler()
    engine = NativeEngine(pickler, pickle.HIGHEST_PROTOCOL, stack_depth())
    site = Site(_DOES, "joblib.Parallel", "send", "loky", "cloudpickle", workers, stack=scope.stack)
    return [
        (
            site,
            jobs.make_job(
                site.label, arguments, scope, engine, worker=Worker(fresh=True, runs_script=False), rehearse=True
            ),
        )
    ]


def _on_submit(original: Callable[..., Any], backend: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    # Later batches are sent from one of loky's own threads, which must not be stopped.
    sent = batch
    if (watcher := active()) is not None:
        with watcher.contained("`joblib.Parallel`"):
            if user_stack():
                roots = dict(zip(("function", "args", "kwargs"), batch.items[0], strict=True))
                watcher.meet("joblib.Parallel", partial(_probe, roots))
                like = "joblib.Parallel", outline(batch.items[0])
                workers = backend._workers._max_workers
                watcher.cross(lambda: plans(batch.items, watcher, workers), (id(backend), like), [backend], like=like)
            places = f"{_LOKY}.process_executor", f"{_LOKY}.backend.reduction:get_loky_pickler"
            sent = Carrier(batch, Task(_DOES, "joblib.Parallel", "loky", name_of(batch.items[0][0]), True, *places))
    return original(backend, sent, *args, **kwargs)


def _on_unsendable(original: Callable[..., None], queue: Any, error: Exception, item: Any) -> None:
    """A later task has failed. The cell is about to get loky's own error, which the trial explains."""
    if (watcher := active()) is not None:
        with watcher.contained("`joblib.Parallel`"):
            watcher.run(plans(unwrapped(item.fn).items, watcher))
    original(queue, error, item)


def _probe(roots: dict[str, object], question: Question) -> View:
    context = sys.modules[f"{_LOKY}.backend"].get_context("loky")
    return probes.task(context, roots, question, pickler=sys.modules[f"{_LOKY}.backend.reduction"])


def _in_traceback(frames: Frames, watcher: Watcher) -> list[Plan]:
    """loky pickles in a thread of its own, so the task is taken from what the calling line names."""
    if not any(where(frame)[0].startswith("joblib.") for frame, _ in frames):
        return []
    functions = [value for value in on_line(frames) if type(value) in (FunctionType, MethodType)]
    own = [value for value in functions if not reflect.text(value.__module__).startswith("joblib.")]
    others = tuple(value for value in on_line(frames) if reflect.is_container(value))
    return plans([(own[0], others, {})], watcher) if own else []


def _owns(worker: object) -> bool:
    target = str(getattr(getattr(worker, "_target", None), "__module__", ""))
    return any(name.startswith(("joblib.", "loky.")) for name in (target, *reflect.lineage(type(worker))))


def _install(module: ModuleType, patches: Patches) -> None:
    if "joblib.parallel" not in sys.modules:  # a module of the user's own
        return
    backend = sys.modules["joblib._parallel_backends"].LokyBackend
    patches.wrap(backend, "submit" if "submit" in vars(backend) else "apply_async", _on_submit)
    queue = sys.modules[f"{_LOKY}.process_executor"]._SafeQueue
    patches.wrap(queue, "_on_queue_feeder_error", _on_unsendable)


LIBRARY = Library(hooks={"joblib": _install}, in_traceback=_in_traceback, owns=_owns)
