"""PySpark, whose RDD functions and UDFs all pass through one serializer."""

from __future__ import annotations

import importlib
import pkgutil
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


def _engine() -> Engine:
    serializers = importlib.import_module("pyspark.serializers")
    return NativeEngine(serializers.cloudpickle.CloudPickler, serializers.pickle_protocol)


def _shipped() -> list[str]:
    """What ``addPyFile`` or ``--py-files`` has copied. An archive stands for the modules in it."""
    files = getattr(sys.modules.get("pyspark"), "SparkFiles", None)
    if getattr(files, "_sc", None) is None:
        return []
    folder = files.getRootDirectory()  # type: ignore[union-attr]
    return [module.name for module in pkgutil.iter_modules([folder, *(it for it in sys.path if it.startswith(folder))])]


_SPARK = Cluster(
    "spark",
    "Spark's executors",
    "pyspark.cloudpickle",
    _engine,
    ("pyspark",),
    ("pyspark.core.broadcast.Broadcast", "pyspark.broadcast.Broadcast", "pyspark.accumulators.Accumulator"),
    _shipped,
)


def _label(frames: Iterable[FrameType]) -> str:
    calls = [call for call in map(where, frames) if call[0].startswith("pyspark.")]
    if any(module.endswith(".udf") for module, _ in calls):
        return "Spark UDF"
    return f"RDD.{calls[0][1]}" if calls and calls[0][0].endswith(".rdd") else "Spark"


def _is_command(obj: Any) -> bool:
    """The serializer is also given batches of plain data."""
    return type(obj) is tuple and bool(obj) and callable(obj[0])


def _on_dumps(original: Callable[..., bytes], serializer: Any, obj: Any) -> bytes:
    __tracebackhide__ = True
    if _is_command(obj) and (watcher := active()) is not None:
        with watcher.contained("a Spark function"):
            _SPARK.cross_wrapped(_label(library_frames()), obj, watcher)
    return original(serializer, obj)


def _in_traceback(frames: Frames, watcher: Watcher) -> list[Plan]:
    for frame, _ in frames:
        if where(frame) == ("pyspark.serializers", "dumps"):
            return _SPARK.plans_for_wrapped(_label(frame for frame, _ in frames), locals_of(frame)["obj"], watcher)
    return []


LIBRARY = Library(
    hooks={
        "pyspark.serializers": lambda module, patches: patches.wrap(module.CloudPickleSerializer, "dumps", _on_dumps)
    },
    targets={"spark": _SPARK.as_target},
    in_traceback=_in_traceback,
)
