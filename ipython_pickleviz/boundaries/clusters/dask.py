"""Dask's distributed client: ``submit``, ``map``, and the graphs of delayed calls and collections."""

from __future__ import annotations

import importlib
import os
import pickle
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.clusters.cluster import Cluster
from ipython_pickleviz.boundaries.core.arguments import call_arguments
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.naming import locals_of
from ipython_pickleviz.boundaries.core.patching import Hook, Patches
from ipython_pickleviz.boundaries.core.per_thread import PerThread
from ipython_pickleviz.boundaries.core.tracebacks import where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.picklers.native import NativeEngine

_SERIALIZER = "distributed.protocol.pickle"
_uploaded: set[str] = set()
_is_judged = PerThread(False)


class _Engine:
    """Dask tries pickle, then its own pickler. It takes cloudpickle if both fail, or if the bytes hold ``__main__``.

    It also does for a top object whose module is under ``register_pickle_by_value``. But that object is its own graph.
    """

    def __init__(self) -> None:
        module = importlib.import_module(_SERIALIZER)
        picklers = pickle.Pickler, getattr(module, "_DaskPickler", pickle.Pickler)
        self._by_name = [NativeEngine(pickler, module.HIGHEST_PROTOCOL) for pickler in picklers]
        self._by_value = NativeEngine(module.cloudpickle.CloudPickler, module.HIGHEST_PROTOCOL)

    def dump(self, payload: object, visit: Visit) -> None:
        for engine in self._by_name:
            engine.dump(payload, visit)
            if not visit.failures and _names_main(visit):
                break
            if not visit.failures:
                return
            visit.reset()
        visit.reset()
        self._by_value.dump(payload, visit)

    def unpickler(self, file: Any) -> Any:
        return pickle.Unpickler(file)


def _names_main(visit: Visit) -> bool:
    in_bytes = any(b"__main__" in chunk for chunk in visit.sink.chunks or () if type(chunk) is bytes)
    return in_bytes or any(module == "__main__" for _, module, _ in visit.named)


_DASK = Cluster(
    "dask",
    "Dask's workers",
    _SERIALIZER,
    _Engine,
    ("dask", "distributed", "toolz", "tlz"),
    (
        "distributed.client.Future",
        "distributed.actor.Actor",
        "distributed.event.Event",
        "distributed.queues.Queue",
        "distributed.semaphore.Semaphore",
        "distributed.lock.Lock",
        "distributed.variable.Variable",
    ),
    lambda: _uploaded,
)


def _task(name: str, function: object, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    listed = [each for each in args if name == "submit" or type(each) in (list, tuple)]
    return {"function": function, "args": listed, "kwargs": kwargs}


def _on_call(name: str) -> Hook:
    def hook(original: Callable[..., Any], client: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (watcher := active()) is None or not args or _is_judged.value:
            return original(client, *args, **kwargs)
        with watcher.contained(f"`Client.{name}`"):
            options = original.__kwdefaults__ or {}
            task = _task(name, args[0], args[1:], {key: it for key, it in kwargs.items() if key not in options})
            _DASK.cross(f"Client.{name}", task, lambda scope: call_arguments(scope, "func", *task.values()), watcher)
        with _is_judged.set_to(True):
            return original(client, *args, **kwargs)

    return hook


def _on_graph(original: Callable[..., Any], client: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if (watcher := active()) is not None and not _is_judged.value:
        with watcher.contained("a Dask graph"):
            _DASK.cross_wrapped("Client.compute", next(iter(args), kwargs.get("expr", kwargs.get("dsk"))), watcher)
    return original(client, *args, **kwargs)


def _on_upload(original: Callable[..., Any], client: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(client, filename, *args, **kwargs)
    _uploaded.add(os.path.basename(filename).partition(".")[0])
    return result


def _at_frame(frame: FrameType, _: BaseException, watcher: Watcher) -> list[Plan]:
    module, name = where(frame)
    given: dict[str, Any] = locals_of(frame) if module == "distributed.client" else {}
    if name in ("submit", "map") and "func" in given:
        task = _task(name, given["func"], given.get("args", given.get("iterables")), given["kwargs"])
        return _DASK.plans(f"Client.{name}", lambda scope: call_arguments(scope, "func", *task.values()), watcher)
    if (module, name) == (_SERIALIZER, "dumps"):  # `compute` takes the client's frames out of a traceback
        return _DASK.plans_for_wrapped("Client.compute", locals_of(frame)["x"], watcher)
    return []


def _install(module: ModuleType, patches: Patches) -> None:
    if hasattr(module, "Future"):  # else it is a module of the user's own
        for name in ("submit", "map"):
            patches.wrap(module.Client, name, _on_call(name))
        patches.wrap(module.Client, "_graph_to_futures", _on_graph)
        patches.wrap(module.Client, "upload_file", _on_upload)


LIBRARY = Library(hooks={"distributed.client": _install}, targets={"dask": _DASK.as_target}, at_frame=_at_frame)
