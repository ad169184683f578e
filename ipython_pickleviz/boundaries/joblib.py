"""joblib's default backend, loky, which sends tasks with cloudpickle."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ipython_pickleviz.boundaries.core import jobs, probes
from ipython_pickleviz.boundaries.core.carriers import Carrier, unwrapped
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import user_stack
from ipython_pickleviz.boundaries.core.patching import Installer, Patches
from ipython_pickleviz.boundaries.core.tasks import Task
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.boundaries.multiprocessing.processes import call_arguments
from ipython_pickleviz.report.facts import Site
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.picklers.depth import stack_depth
from ipython_pickleviz.trial.picklers.native import NativeEngine


def plans(tasks: list[tuple[Any, Any, Any]], watcher: Watcher, workers: int = 0) -> list[Plan]:
    """Each task is a function, its arguments and its keywords."""
    scope = watcher.scope()
    arguments = call_arguments(scope, "function", *tasks[0])
    if len(tasks) > 1:
        arguments.append(scope.argument("tasks", tasks))
    pickler = sys.modules["joblib.externals.loky.backend.reduction"].get_loky_pickler()
    engine = NativeEngine(pickler, pickle.HIGHEST_PROTOCOL, stack_depth())
    site = Site("joblib", "joblib.Parallel", "send", "loky", "cloudpickle", workers, stack=scope.stack)
    return [(site, jobs.make_job(site.label, arguments, scope, engine, worker=Worker(fresh=True), rehearse=True))]


def _on_submit(original: Callable[..., Any], backend: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    # Later batches are sent from one of loky's own threads, which must not be stopped.
    sent = batch
    if (watcher := active()) is not None:
        with watcher.contained("`joblib.Parallel`"):
            if user_stack():
                roots = dict(zip(("function", "args", "kwargs"), batch.items[0], strict=True))
                watcher.meet("joblib.Parallel", partial(probes.task, "loky", roots))
                key = id(backend), outline(batch.items[0])
                watcher.cross(lambda: plans(batch.items, watcher, backend._workers._max_workers), key, [backend])
            sent = Carrier(batch, Task.of("joblib.Parallel", "loky", batch.items[0][0], chunked=True))
    return original(backend, sent, *args, **kwargs)


def _on_unsendable(original: Callable[..., None], queue: Any, error: Exception, item: Any) -> None:
    """A later task has failed. The cell is about to get loky's own error, which the trial explains."""
    if (watcher := active()) is not None:
        with watcher.contained("`joblib.Parallel`"):
            watcher.run(plans(unwrapped(item.fn).items, watcher))
    original(queue, error, item)


def _install(module: ModuleType, patches: Patches) -> None:
    backend = sys.modules["joblib._parallel_backends"].LokyBackend
    patches.wrap(backend, "submit" if "submit" in vars(backend) else "apply_async", _on_submit)
    queue = sys.modules["joblib.externals.loky.process_executor"]._SafeQueue
    patches.wrap(queue, "_on_queue_feeder_error", _on_unsendable)


INSTALLERS: dict[str, Installer] = {"joblib": _install}
