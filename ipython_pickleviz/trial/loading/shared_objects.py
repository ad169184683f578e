"""Objects through which processes share something, and which only work if a worker has the very same one."""

from __future__ import annotations

import mmap
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import leading, links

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


def is_shared(obj: Any, depth: int = 2) -> bool:
    """Whether it is such an object, an array over one, or a container or an object of the user's that holds one."""
    names = reflect.lineage(type(obj))
    if not _SHARED.isdisjoint(names):
        return True
    if "multiprocessing.shared_memory.SharedMemory" in names:
        return str(reflect.instance_dict(obj).get("_name")).lstrip("/").startswith(("psm_", "wnsm_"))  # has no name
    if type(obj) is memoryview:
        return is_shared(obj.obj) or type(obj.obj) is mmap.mmap
    if names[0] == "numpy.ndarray":
        return obj.base is not None and (is_shared(obj.base) or type(obj.base) is mmap.mmap)
    if names[0] == "torch.Tensor":
        return bool(obj.is_cpu and not obj.is_sparse and obj.is_shared())
    may_hold = "_ctypes._CData" in names or reflect.is_container(obj) or origins.is_users(obj)
    if not depth or not may_hold or not reflect.is_data(obj):
        return False
    return any(is_shared(link.target, depth - 1) for link in links(obj, leading(20)) if link.step.kind != "class")
