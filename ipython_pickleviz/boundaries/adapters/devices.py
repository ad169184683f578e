"""torch: tensors on an accelerator, judged by their device alone, since a check never touches that memory."""

from __future__ import annotations

import sys
import types
from itertools import pairwise
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.walk import Trail, walk
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.loading.worker_code import WorkerCode

_ACCELERATORS = ("cuda", "mps", "xpu")
_READ_BY_TORCH = frozenset({"_modules", "_parameters", "_buffers", "tensors", "dataset", "datasets"})
"""The attributes that a base class reads."""


def device_of(obj: Any) -> str:
    """The type of a tensor's device; nothing for any other object."""
    torch = sys.modules.get("torch")
    if torch is None or not reflect.is_a(obj, torch.Tensor):
        return ""
    with torch._C.DisableTorchFunction():
        return str(obj.device.type)


def refuse_to_share(tensor: object, visit: Visit) -> bool:
    """Record a tensor that torch cannot send to another process. It has a way for CUDA alone, and not on Windows."""
    device, torch = device_of(tensor), sys.modules["torch"]
    if device == "cuda" and sys.platform == "win32":  # with some drivers it raises, and with others gives zeros
        error, details = "", Details(device=device, goes_on=True)
    elif device in _ACCELERATORS and not hasattr(torch.UntypedStorage, f"_share_{device}_"):
        way = "fd" if torch.multiprocessing.get_sharing_strategy() == "file_descriptor" else "filename"
        error, details = f"RuntimeError: _share_{way}_: only available on CPU", Details(device=device)
    else:
        return False
    visit.fail(tensor, "accelerator", error, details=details)
    return True


class DevicesUnderFork(Adapter):
    """An accelerator does not work in a process that was forked after its first use.

    With ``running``, the workers may be older than that, and so may be able to take a tensor that they are sent.
    """

    def __init__(self, *, running: bool = False) -> None:
        self._running = running

    def inspect(self, visit: Visit) -> None:
        if "torch" not in sys.modules:
            return
        trails = walk(visit.payload, budget=5000, ends=25, stop=lambda obj: bool(device_of(obj)))
        found = [trail for trail in trails if device_of(trail[-1]) in _ACCELERATORS]
        holders = (obj for trail in found for obj in trail[:-1] if type(obj) is not types.FunctionType)
        code = WorkerCode([*visit.payload, *holders] if found else [])
        for trail in found:
            if _is_used(trail, code):
                certain = not self._running or any(type(obj) is types.FunctionType for obj in trail)
                details = Details(device=device_of(trail[-1]), goes_on=True)
                visit.fail(trail[0], "accelerator", stage="fork", certain=certain, beyond=trail[1:], details=details)


def _is_used(trail: Trail, code: WorkerCode) -> bool:
    """Whether the user's code that a worker runs takes each step. A library's is taken to use what it holds."""
    runs = {id(function) for _, _, function in code.functions}
    for holder, held in pairwise(trail):
        names = {name for name, value in reflect.instance_dict(holder).items() if value is held}
        if type(holder) is types.FunctionType:
            if id(holder) not in runs:
                return False
        elif names and origins.is_users(holder) and names.isdisjoint(code.mentioned | _READ_BY_TORCH):
            return False
    return True
