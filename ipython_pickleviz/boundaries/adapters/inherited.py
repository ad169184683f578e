"""fork: open files and connections that a worker shares with its parent and with the other workers."""

from __future__ import annotations

import mmap
import socket
import types
from contextlib import suppress
from typing import Any

from ipython_pickleviz.known.types import known
from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.walk import Trail, walk
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.locating.describe import raw_file

_SAFE = ("logging.", "multiprocessing.", "multiprocess.", "ipykernel.", "IPython.", "tqdm.", "asyncio.", "zmq.")
_SAFE_TYPES = frozenset({"torch.utils.data.dataloader._BaseDataLoaderIter", "loguru._logger.Logger", "numpy.memmap"})
_FORK_AWARE = frozenset({"getpid", "register_at_fork", "pread", "current_process"})


class Inherited(Adapter):
    def inspect(self, visit: Visit) -> None:
        def stop(obj: object) -> bool:
            return _is_safe(obj) or _is_shared(obj, visit)

        for trail in walk(visit.payload, budget=5000, ends=25, stop=stop):
            if not _is_safe(trail[-1]) and _is_shared(trail[-1], visit) and not _is_handled(trail):
                visit.fail(trail[0], "shared-handle", stage="fork", certain=False, beyond=trail[1:])


def _is_safe(obj: object) -> bool:
    return not reflect.is_container(obj) and any(
        name.startswith(_SAFE) or name in _SAFE_TYPES for name in reflect.lineage(type(obj))
    )


def _is_shared(obj: Any, visit: Visit) -> bool:
    if reflect.is_container(obj):
        return False
    names = reflect.lineage(type(obj))
    if "_io._IOBase" in names and (raw := raw_file(obj)) is not None:
        # Appends land at the end wherever the offset is, and the standard streams are meant to be shared.
        return not raw.closed and raw.fileno() > 2 and raw.mode != "ab"
    if reflect.is_a(obj, socket.SocketType):
        return socket.SocketType.fileno(obj) >= 0
    return known(names).shared(obj, visit.isolated)


def _is_handled(trail: Trail) -> bool:
    """Whether a holder only keeps the file for a memory map, or looks out for forks itself."""
    for holder in trail[:-1]:
        if reflect.is_container(holder):
            continue
        siblings = reflect.instance_dict(holder).values()
        if holder is trail[-2] and any(reflect.is_a(sibling, mmap.mmap) for sibling in siblings):
            return True
        functions = [holder] if type(holder) is types.FunctionType else []
        with suppress(AttributeError):
            functions += [function for cls in reflect.mro(type(holder)) for function in origins.functions_of(cls)]
        used = (code.co_names for function in functions for code in bytecode.nested_codes(function.__code__))
        if any(not _FORK_AWARE.isdisjoint(names) for names in used):
            return True
    return False
