"""``load_dataset``, ``from_csv`` and their kin. A builder hashes its options, and takes them to its workers."""

from __future__ import annotations

import inspect
import multiprocessing
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core.dill_workers import send_plan
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import Scope, library_frames, locals_of
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.tracebacks import Frames, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.boundaries.datasets.calls import hash_plan, under_way
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.tasks import Tasks
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.run import forks

_DOES = Behaviour(pickles_in_thread=True, caches=True)
_OWNERS = {"datasets.arrow_dataset": "Dataset.", "datasets.dataset_dict": "DatasetDict."}
_DEPTH = 4


def _is_plain(value: Any, depth: int = _DEPTH) -> bool:
    """Such options cannot fail, and cost no trial."""
    if type(value) in (list, tuple, dict) and depth:
        return all(_is_plain(item, depth - 1) for item in (value.items() if type(value) is dict else value))
    return reflect.is_scalar(value) or reflect.class_module(type(value)).startswith(("datasets.", "pathlib"))


def _label(outermost_first: Iterable[FrameType]) -> str:
    module, name = next((it for it in map(where, outermost_first) if it[0].startswith("datasets.")), ("", "builder"))
    return _OWNERS.get(module, "") + name


def _arguments(options: dict[str, Any], scope: Scope) -> list[Argument]:
    return [scope.argument(name, value) for name, value in options.items()]


def _hashing(label: str, options: dict[str, Any], watcher: Watcher) -> list[Plan]:
    scope = watcher.scope()
    site = Site(_DOES, label, "hash", "datasets", stack=scope.stack)
    return [hash_plan(site, _arguments(options, scope), scope, watcher.options)]


def _sending(label: str, options: dict[str, Any], workers: int, watcher: Watcher) -> list[Plan]:
    scope, method = watcher.scope(), watcher.start_method(start_method(None, sys.modules["multiprocess"]))
    site = Site(_DOES, label, "send", method, workers=workers, stack=scope.stack)
    return [send_plan(site, _arguments(options, scope), scope, method)]


def _unusual(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if not _is_plain(value)}


def _call(options: dict[str, Any]) -> Tasks:
    context = multiprocessing.get_context("fork" if forks() else "spawn")
    return Tasks(options, context, "dill", not_run="that would run your generator or loading script a second time")


def _on_build(original: Callable[..., None], builder: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if (watcher := active()) is not None and under_way.value is None:
        with watcher.contained("a dataset's builder"):
            own = inspect.signature(original).parameters
            if options := _unusual({name: value for name, value in kwargs.items() if name not in own}):
                label = _label(library_frames())
                call, like = watcher.count_call(label, partial(_call, options)), (label, outline([*options.values()]))
                watcher.cross(lambda: _hashing(label, options, watcher), like=like, call=call)
    original(builder, *args, **kwargs)


def _options_in(frames: Iterable[FrameType]) -> dict[str, Any]:
    preparing = (frame for frame in frames if where(frame) == ("datasets.builder", "download_and_prepare"))
    builder = next((locals_of(frame)["self"] for frame in preparing), None)
    return _unusual(reflect.instance_dict(reflect.instance_dict(builder).get("config")))


def _on_pool(original: Callable[..., None], pool: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if (watcher := active()) is not None and under_way.value is None:
        with watcher.contained("a dataset's builder"):
            if options := _options_in(frames := library_frames()):
                pool._pool, pool._state = [], "INIT"  # or its `__del__` complains of being half built
                workers = (args[0] if args else kwargs.get("processes")) or 1
                watcher.cross(lambda: _sending(_label(frames), options, workers, watcher))
    original(pool, *args, **kwargs)


def _in_traceback(traced: Frames, watcher: Watcher) -> list[Plan]:
    frames = [frame for frame, _ in traced]
    for frame in frames:
        building = where(frame) == ("datasets.builder", "__init__")
        if building and (options := _unusual(locals_of(frame).get("config_kwargs") or {})):  # type: ignore[arg-type]
            return _hashing(_label(frames), options, watcher)
    options = _options_in(frames)
    return _sending(_label(frames), options, 2, watcher) if options else []


def _install(module: ModuleType, patches: Patches) -> None:
    if hasattr(module, "DatasetBuilder"):  # else it is a module of the user's own
        patches.wrap(module.DatasetBuilder, "__init__", _on_build)


LIBRARY = Library(
    hooks={
        "datasets.builder": _install,
        "multiprocess.pool": lambda module, patches: patches.wrap(module.Pool, "__init__", _on_pool),
    },
    in_traceback=_in_traceback,
)
