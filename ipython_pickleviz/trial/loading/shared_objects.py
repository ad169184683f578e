"""Objects through which processes share something, and which only work if a worker has the very same one."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import leading, links
from ipython_pickleviz.report.facts import Sharing

_SHARED = frozenset(
    f"multiprocessing.{name}"
    for name in (
        "sharedctypes.SynchronizedBase",
        "synchronize.SemLock",
        "synchronize.Event",
        "synchronize.Condition",
        "synchronize.Barrier",
        "queues.Queue",
        "queues.SimpleQueue",
        "managers.BaseProxy",
        "heap.BufferWrapper",  # what a `RawValue` or a `RawArray` holds
    )
)


def sharing(obj: Any, depth: int = 2) -> Sharing:
    """Return what it is of these, or what a container or an object of the user's holds."""
    names = reflect.lineage(type(obj))
    if not _SHARED.isdisjoint(names) or _is_unnamed_memory(obj, names) or _is_shared_tensor(obj, names):
        return "object"
    if type(obj) is memoryview:
        return "view" if _is_memory(obj.obj) and not obj.readonly else ""
    if names[0] == "numpy.ndarray":
        return "view" if _is_memory(obj.base) and obj.flags.writeable else ""
    may_hold = "_ctypes._CData" in names or reflect.is_container(obj) or origins.is_users(obj)
    if not depth or not may_hold or not reflect.is_data(obj):
        return ""
    held = {sharing(link.target, depth - 1) for link in links(obj, leading(20)) if link.step.kind != "class"}
    if "view" in held:
        return "view"
    return "object" if "object" in held else ""


def _is_memory(buffer: object) -> bool:
    return type(buffer) is mmap.mmap or bool(sharing(buffer))


def _is_unnamed_memory(obj: object, names: Sequence[str]) -> bool:
    """A ``SharedMemory`` that the user has named can be found again by each worker."""
    is_memory = "multiprocessing.shared_memory.SharedMemory" in names
    return is_memory and str(reflect.instance_dict(obj).get("_name")).lstrip("/").startswith(("psm_", "wnsm_"))


def _is_shared_tensor(obj: Any, names: Sequence[str]) -> bool:
    return names[0] == "torch.Tensor" and obj.is_cpu and str(obj.layout) == "torch.strided" and bool(obj.is_shared())
