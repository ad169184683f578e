"""Ray: remote functions, actors, their arguments and ``put`` all pass through its own copy of cloudpickle."""

from __future__ import annotations

import importlib
import pickle
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from ipython_pickleviz.boundaries.clusters.cluster import Cluster
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.naming import library_frames, locals_of
from ipython_pickleviz.boundaries.core.tracebacks import Frames, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.trial.job import Engine
from ipython_pickleviz.trial.picklers.native import NativeEngine

_SENDERS = {"pickle_dumps": "obj", "_serialize_to_pickle5": "value"}
"""The functions that pickle what is sent, with the parameter that holds it. Others only probe, or keep Ray's books."""


def _engine() -> Engine:
    return NativeEngine(importlib.import_module("ray.cloudpickle").CloudPickler, pickle.HIGHEST_PROTOCOL)


def _shipped() -> list[str]:
    """A runtime environment that carries code may hold any module."""
    worker = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    environment = str(worker.runtime_env) if worker is not None and worker.connected else ""
    if "working_dir" in environment or "py_modules" in environment:
        return [name.partition(".")[0] for name in sys.modules]
    return []


_RAY = Cluster(
    "ray",
    "Ray's workers",
    "ray.cloudpickle",
    _engine,
    ("ray",),
    (
        "ray.ObjectRef",
        "ray._raylet.ObjectRef",
        "ray._raylet.DynamicObjectRefGenerator",
        "ray.actor.ActorHandle",
    ),
    _shipped,
)


def _label(frames: Iterable[FrameType]) -> str:
    calls = list(map(where, frames))
    if ("ray._private.worker", "put") in calls:
        return "ray.put"
    return "ray.remote" if any(module in ("ray.remote_function", "ray.actor") for module, _ in calls) else "Ray"


def _is_sender(frame: FrameType) -> bool:
    module, name = where(frame)
    return module.startswith("ray.") and name in _SENDERS


def _on_dumps(original: Callable[..., bytes], obj: Any, *args: Any, **kwargs: Any) -> bytes:
    __tracebackhide__ = True
    if (watcher := active()) is not None:
        with watcher.contained("what Ray sends"):
            frames = [frame for frame in library_frames() if where(frame)[0].startswith("ray.")]
            if frames and _is_sender(frames[-1]):
                _RAY.cross_wrapped(_label(frames), obj, watcher)
    return original(obj, *args, **kwargs)


def _in_traceback(frames: Frames, watcher: Watcher) -> list[Plan]:
    for frame in (frame for frame, _ in frames if _is_sender(frame)):
        obj = locals_of(frame)[_SENDERS[frame.f_code.co_name]]
        return _RAY.plans_for_wrapped(_label(frame for frame, _ in frames), obj, watcher)
    return []


LIBRARY = Library(
    hooks={"ray.cloudpickle": lambda module, patches: patches.wrap(module, "dumps", _on_dumps)},
    targets={"ray": _RAY.as_target},
    in_traceback=_in_traceback,
)
