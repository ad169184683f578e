"""torch's DataLoader, its subclasses, and torchdata's StatefulDataLoader."""

from __future__ import annotations

import dataclasses
import multiprocessing
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core import going_first, jobs, targets
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import Scope, is_users, locals_of, user_stack
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.tracebacks import Frames, where
from ipython_pickleviz.boundaries.core.watcher import Options, Plan, Watcher, active, active_shortening
from ipython_pickleviz.boundaries.torch import iterating, passes, traffic
from ipython_pickleviz.boundaries.torch.batches import Batches
from ipython_pickleviz.boundaries.torch.failures import GRAPH_IN_BATCH
from ipython_pickleviz.boundaries.torch.queues import LostMessage
from ipython_pickleviz.boundaries.torch.sent import (
    built_at,
    describe,
    is_iterator,
    is_loader,
    label_of,
    loader_from_iterator,
)
from ipython_pickleviz.boundaries.torch.unstarted import SENT, UnstartedLoader
from ipython_pickleviz.boundaries.torch.watching import WHAT, watch_of
from ipython_pickleviz.recording.worker import RecordedLoop
from ipython_pickleviz.report.facts import START_METHODS
from ipython_pickleviz.trial.run import forks

_MAX_DEFERRED = 32
RETURN_UNCHECKED = "what the workers send back is checked only while they run, or with `--sample`"

_starting = threading.local()


def plans(
    loader: Any, scope: Scope, options: Options, *, started: bool, asked: bool = False, owner: Any = None
) -> list[Plan]:
    """``asked`` is for a loader that was handed to ``check``."""
    site, arguments = describe(loader, scope, owner)
    site = dataclasses.replace(site, started=started)
    target = options.target
    if not site.workers and target is None:
        return [(site, None)]
    if target is not None and target not in START_METHODS:
        return [targets.plan(site, arguments, scope, options)]
    method = target or site.target
    rehearse = started or asked or target is not None
    job = jobs.start_job(site.label, arguments, scope, method, as_if=method != site.target, rehearse=rehearse)
    site = dataclasses.replace(site, action="inherit" if method == "fork" else "send", target=method)
    count = _sampled(site.workers, options)
    sampled = [traffic.sample_plan(site, arguments[0], scope, count, loader)] if count else []
    return [(site, job), *(() if started and site.workers else sampled)]


def _sampled(workers: int, options: Options) -> int:
    """With no workers to watch, the items that are compared try their way back too."""
    return options.sample or (options.compare if not workers and forks() else 0)


def _on_build(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    original(loader, *args, **kwargs)
    if (watcher := active()) is None:
        return
    with watcher.contained("a DataLoader"):
        passes.note_built(loader)
        key = id(loader)
        places = user_stack()
        for earlier in list(built_at) if _is_built_by_library() else ():
            if earlier in watcher.deferred and (entry := built_at.get(earlier)) and entry[0].is_wrapped_by(loader):
                places = entry[1]
                del watcher.deferred[earlier]
        built_at[key] = (unstarted := UnstartedLoader(loader)), places
        weakref.finalize(loader, built_at.pop, key, None).atexit = False
        # It is judged when it starts its workers or else at the end, since its objects may change until then.
        if key in watcher.deferred:  # one that is gone had the same identity
            watcher.deferred[object()] = watcher.deferred.pop(key)
        watcher.deferred[key] = partial(_never_iterated, unstarted, watcher)
        if len(watcher.deferred) > _MAX_DEFERRED:
            del watcher.deferred[next(iter(watcher.deferred))]
            reason = f"of the loaders that were not iterated, only the last {_MAX_DEFERRED} were checked"
            watcher.note("", reason)


def _is_built_by_library() -> bool:
    """Whether the nearest caller, but for the loader's own constructors and wrappers of those, is a library's."""
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and frame.f_code.co_name in ("__init__", "wrapper", "patched", "_on_build"):
        frame = frame.f_back
    return frame is not None and not is_users(frame)


def _never_iterated(unstarted: UnstartedLoader, watcher: Watcher) -> list[Plan]:
    if (loader := unstarted.loader()) is None:
        watcher.note("", "a DataLoader was made, but deleted before it was used, so it was not checked")
        return []
    found = plans(loader, watcher.scope(), watcher.options, started=False)
    site, job = found[0]
    if job is not None and site.action == "send" and not job.rehearse:
        watcher.note(
            site.owner, "the loader was never looped over, so whether a worker can unpickle its dataset was not tried"
        )
    if job is not None and not watcher.options.sample:
        watcher.note(site.owner, RETURN_UNCHECKED)
    return found


def _on_iterate(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    """Runs before any random number is drawn, and before any worker starts."""
    __tracebackhide__ = True
    _starting.watch = None
    if (watcher := active()) is not None:
        try:
            with watcher.contained("a DataLoader"):
                passes.begin(iterator, loader, watcher)
                numbers = _judge(loader, watcher)
                watch_of(iterator).begin(iterator, loader, watcher, numbers[0])
        except BaseException:
            iterator._shutdown = True  # or its `__del__` complains of being half built
            raise
    original(iterator, loader, *args, **kwargs)
    if watcher is not None and loader.num_workers:
        _starting.watch = weakref.ref(iterator), weakref.ref(loader)


def _judge(loader: Any, watcher: Watcher) -> list[int]:
    __tracebackhide__ = True
    watcher.deferred.pop(id(loader), None)
    values = [getattr(loader, name) for name in SENT]
    workers, method = loader.num_workers, start_method(loader.multiprocessing_context)
    call = watcher.count_call(label_of(loader), partial(Batches, loader, watcher.method_to_compare(method)))
    key = id(loader), workers, method, *map(id, values), outline(values) if workers or watcher.options.target else None
    is_new = watcher.recall(key) is None
    # `--batches` leaves so few passes that there is time for every loader.
    like = None if active_shortening() else (label_of(loader), bool(workers), method, user_stack()[:1], key[-1])
    pickled = going_first.at_start(method, workers)

    def planned() -> list[Plan]:
        return plans(loader, watcher.scope(), watcher.options, started=True)

    numbers = watcher.cross(planned, key, [loader], like=like, pickled=pickled, call=call)
    if is_new and not workers and watcher.options.target in START_METHODS and not _sampled(0, watcher.options):
        watcher.note(watcher.trials[numbers[0]].site.owner, RETURN_UNCHECKED)
    return numbers


def _on_reset(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    """Persistent workers that are running already receive nothing new."""
    __tracebackhide__ = True
    watcher = active()
    if watcher is not None and loader.num_workers and getattr(iterator, "_persistent_workers", False):
        with watcher.contained("a DataLoader"):
            is_further_epoch = getattr(loader, "_iterator", None) is iterator
            if is_further_epoch:
                passes.begin(iterator, loader, watcher)
            if is_further_epoch and not traffic.is_watched(iterator):
                owner, _ = watcher.scope().expression(loader, "loader")
                watcher.note(
                    owner,
                    "its persistent workers were started before the check, so what they get and send back is not seen",
                )
        with iterating.examining(watcher):
            watch_of(iterator).on_reset(iterator, loader, watcher)
    original(iterator, loader, *args, **kwargs)


def _on_start(original: Callable[..., None], process: Any) -> None:
    """Have a worker that is about to start keep a record, and report what it cannot send or receive."""
    __tracebackhide__ = True
    watcher, starting = active(), getattr(_starting, "watch", None)
    iterator = starting[0]() if starting is not None and is_worker(process) else None
    if watcher is None or starting is None or iterator is None:
        return original(process)
    with watcher.contained(WHAT):
        if process._args[3] is iterator._worker_result_queue:
            watch_of(iterator).record_worker(iterator, process, watcher)
            traffic.watch(iterator, starting[1](), process._args[2])
    try:
        return original(process)
    except Exception as error:  # Sending the dataset's tensors can use up shared memory, or open files.
        with iterating.examining(watcher):
            watch_of(iterator).on_error(iterator, error, watcher)
        raise


def is_worker(process: Any) -> bool:
    target = getattr(process, "_target", None)
    if type(target) is RecordedLoop:
        return True
    module = str(getattr(target, "__module__", ""))
    return module.startswith(("torch.", "torchdata.")) and getattr(target, "__name__", "") == "_worker_loop"


def _on_fetch(original: Callable[..., Any], iterator: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    try:
        return iterating.wait_for_batch(original, iterator, *args, **kwargs)
    finally:
        if (lost := traffic.take_lost_message(iterator)) is not None and (watcher := active()) is not None:
            _stop(iterator, lost, watcher)


def _stop(iterator: Any, lost: LostMessage, watcher: Watcher) -> None:
    __tracebackhide__ = True
    with watcher.contained("what DataLoader workers send back"):
        loader = traffic.loader_of(iterator)
        site, arguments = describe(loader_from_iterator(iterator) if loader is None else loader, watcher.scope())
        numbers = [watcher.record(traffic.trial_of(lost, site, arguments[0]))]
        hangs = not iterator._timeout and not lost.fatal
        if watcher.failed(numbers) and (hangs or not watcher.options.keep_going):
            iterator._shutdown_workers()
            if getattr(loader, "_iterator", None) is iterator:
                loader._iterator = None  # the next epoch starts new workers
        watcher.enforce(numbers, regardless=hangs)


def _at_frame(frame: FrameType, error: BaseException, watcher: Watcher) -> list[Plan]:
    this = locals_of(frame).get("self") if where(frame)[0].startswith(("torch.utils.data.", "torchdata.")) else None
    if not is_loader(this) and not is_iterator(this):
        return []
    scope = watcher.scope()
    loader = this if is_loader(this) else _loader_of(this, scope)
    if GRAPH_IN_BATCH in str(error) and is_loader(loader):
        site, arguments = describe(loader, scope)
        items = getattr(loader, "batch_size", None) or 1
        return [traffic.sample_plan(site, arguments[0], scope, items)]
    watcher.note(scope.expression(loader, "loader")[0], RETURN_UNCHECKED)
    found = plans(loader, scope, watcher.options, started=False, asked=True)
    return [(dataclasses.replace(site, started=True), job) for site, job in found]


def _explain_stop(error: BaseException, frames: Frames, watcher: Watcher) -> None:
    selves = (locals_of(frame).get("self") for frame, _ in frames if where(frame)[1] == "__next__")
    if (iterator := next(filter(is_iterator, selves), None)) is not None:
        watch_of(iterator).explain(iterator, _loader_of(iterator, watcher.scope()), error, watcher)


def _loader_of(iterator: Any, scope: Scope) -> Any:
    candidates = (value for within in (*scope.inner, scope.variables) for value in list(within.values()))
    loaders: list[Any] = list(filter(is_loader, candidates))
    same = [loader for loader in loaders if loader._index_sampler is iterator._index_sampler]
    return same[0] if same else loader_from_iterator(iterator)


def _on_join_ranks(original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    """If ``--batches`` has ended the ranks, their parent must not wait for their results."""
    __tracebackhide__ = True
    have_exited = original(*args, **kwargs)
    if have_exited and (watcher := active()) is not None and (shortening := active_shortening()) is not None:
        with watcher.contained("the ranks"):
            watcher.listener.hear_from_ranks()
        shortening.end_again_if_ended()
    return have_exited


def _install_spawn(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ProcessContext, "join", _on_join_ranks)


def _install_torch(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module._BaseDataLoaderIter, "__init__", _on_iterate)
    patches.wrap(module._BaseDataLoaderIter, "_reset", _on_reset)
    patches.wrap(module.DataLoader, "__init__", _on_build)
    patches.wrap(module._MultiProcessingDataLoaderIter, "_try_get_data", _on_fetch)
    patches.wrap(multiprocessing.process.BaseProcess, "start", _on_start)
    iterating.install(module, patches)


def _install_stateful(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.StatefulDataLoader, "__init__", _on_build)
    patches.wrap(module._StatefulMultiProcessingDataLoaderIter, "_try_get_data", _on_fetch)
    iterating.install_for_workers(module._StatefulMultiProcessingDataLoaderIter, patches)


LIBRARY = Library(
    hooks={
        "torch.utils.data.dataloader": _install_torch,
        "torch.multiprocessing.spawn": _install_spawn,
        "torchdata.stateful_dataloader.stateful_dataloader": _install_stateful,
    },
    at_frame=_at_frame,
    explain_stop=_explain_stop,
    signs=(GRAPH_IN_BATCH,),
    owns=is_worker,
)
