"""Notice containers that another thread resizes. Pickling one can fail in the real call though it passed the trial."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import length
from ipython_pickleviz.objects.resizing import BY_A_THREAD, BY_A_THREAD_OR_HOOK
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.locating.search import find_routes
from ipython_pickleviz.trial.sizing.sampling import every_nth

_HARMLESS_THREAD_MODULES = ("ipykernel.", "IPython.", "tqdm.")
_MAX_SEARCHED = 200_000
_PICKLER_BATCH_SIZE = 1000
"""How many entries a pickler written in Python takes from a container at once, with no thread switch between."""


def user_threads_running() -> bool:
    """Whether another thread runs that may touch the user's objects."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return any(not reflect.class_module(type(thread)).startswith(_HARMLESS_THREAD_MODULES) for thread in others)


class ResizedContainers(Adapter):
    """Reports a resized container as unchecked if another thread can run while it is being pickled."""

    def __init__(self, changed: Callable[[], Sequence[object]]) -> None:
        self._changed = changed

    def inspect(self, visit: Visit) -> None:
        listed = {id(gap.obj) for gap in visit.gaps}
        containers = {id(obj): obj for obj in self._changed() if id(obj) not in listed}
        for key in find_routes(visit, containers):  # Only those that the pickler reaches can break it.
            if _is_interruptible(containers[key], visit):
                visit.skip(containers[key], BY_A_THREAD if visit.isolated else BY_A_THREAD_OR_HOOK, limit=True)


def _is_interruptible(container: object, visit: Visit) -> bool:
    """Whether another thread can run during its dump. The C pickler holds the GIL until it calls a hook."""
    if not isinstance(visit.pickler, pickle.Pickler) and (length(container) or 0) >= _PICKLER_BATCH_SIZE:
        return True
    pending, seen = [container], {id(container)}
    while pending and len(seen) < _MAX_SEARCHED:
        for obj in every_nth(visit.view(pending.pop()), 0, 1):
            if reflect.is_scalar(obj) or id(obj) in seen or reflect.is_a(obj, type, FunctionType, BuiltinFunctionType):
                continue
            if not reflect.is_container(obj) and id(type(obj)) not in visit.plain_classes:
                return True
            seen.add(id(obj))
            pending.append(obj)
    return bool(pending)
