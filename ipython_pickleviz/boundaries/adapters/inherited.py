"""Open files and connections that workers inherit through a fork, from the main process or from a fork server."""

from __future__ import annotations

import mmap
import os
import socket
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ipython_pickleviz.boundaries.adapters.forkserver import ServerImports
from ipython_pickleviz.known.types import known
from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.links import among, links
from ipython_pickleviz.objects.walk import Trail, walk
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.loading.worker_code import Read, Way, WorkerCode
from ipython_pickleviz.trial.locating.describe import raw_file

_SAFE = ("logging.", "multiprocessing.", "multiprocess.", "ipykernel.", "IPython.", "tqdm.", "asyncio.", "zmq.")
_SAFE_TYPES = frozenset({"torch.utils.data.dataloader._BaseDataLoaderIter", "loguru._logger.Logger", "numpy.memmap"})
_FORK_AWARE = frozenset({"getpid", "register_at_fork", "pread", "current_process", "mmap"})
_NAMESPACES = frozenset({"argparse.Namespace", "types.SimpleNamespace"})
_INITIALIZERS = ("initializer", "worker_init_fn")


class Inherited(Adapter):
    """For objects that are not pickled at all, so that a worker has all that they hold."""

    def inspect(self, visit: Visit) -> None:
        for trail in _shared_handles(visit.payload, visit):
            if not _is_handled(trail) and _assigned_by_initializer(visit).isdisjoint(_names(_way_along(trail))):
                visit.fail(trail[0], "shared-handle", stage="fork", certain=False, beyond=trail[1:])


class InheritedGlobals(Adapter):
    """For the code that workers run. What it reads from modules and classes is not pickled with it."""

    def __init__(self, method: str, package: str, open_at_fork: frozenset[int] | None) -> None:
        self._method, self._package, self._open_at_fork = method, package, open_at_fork

    def inspect(self, visit: Visit) -> None:
        methods = (method.__func__ for method in visit.instances("method"))
        code = WorkerCode([*(obj for obj, _, _ in visit.named), *visit.instances("function", "type"), *methods])
        reported = {id(failure.target) for failure in visit.failures if failure.cause == "shared-handle"}
        reads: dict[int, Read] = {}
        for read in code.reads():
            reads.setdefault(id(read.value), read)
        for trail in _shared_handles([read.value for read in reads.values()], visit, code=False):
            read, beyond = reads[id(trail[0])], _way_along(trail)
            way = (*read.way, *beyond)
            if id(trail[-1]) in reported or _is_sent_along(read, visit) or not _is_used(read, beyond, code):
                continue
            names = _names((read.way[-1], *beyond))
            if _is_handled((read.start, *(link.target for link in way))) or names & _assigned_by_initializer(visit):
                continue
            changed = (bytecode.changed_names(function.__code__) for _, _, function in code.functions)
            if self._was_open(read, trail[-1], visit, is_lazy=any(names & each for each in changed)):
                visit.fail(read.start, "shared-handle", stage="fork", certain=False, onward=way)

    def _was_open(self, read: Read, handle: object, visit: Visit, *, is_lazy: bool) -> bool:
        """Whether it was open at the fork. ``is_lazy`` says that the workers' code would open it otherwise."""
        if self._method == "forkserver":  # Its workers inherit what the server has opened as it imported the code.
            return not is_lazy and ServerImports(self._package, as_target=visit.job.asked).makes(read.module, read.name)
        if self._open_at_fork is None or not is_lazy:
            return True
        raw = raw_file(handle) if "_io._IOBase" in reflect.lineage(type(handle)) else None
        return raw is not None and raw.fileno() in self._open_at_fork


def for_globals(
    method: str, package: str = "multiprocessing", open_at_fork: frozenset[int] | None = None
) -> list[Adapter]:
    """What finds the globals that workers share. ``open_at_fork`` is for workers that have started already."""
    return [InheritedGlobals(method, package, open_at_fork)] if method in ("fork", "forkserver") else []


def open_descriptors() -> frozenset[int]:
    try:
        return frozenset(map(int, os.listdir("/dev/fd")))
    except OSError:
        return frozenset()


def _shared_handles(roots: Iterable[object], visit: Visit, *, code: bool = True) -> Iterator[Trail]:
    def stop(obj: object) -> bool:
        return _is_safe(obj) or _is_shared(obj, visit)

    for trail in walk(roots, budget=5000, ends=25, stop=stop, code=code):
        if not _is_safe(trail[-1]) and _is_shared(trail[-1], visit):
            yield trail


def _way_along(trail: Trail) -> Way:
    steps = ((held, links(holder, among({id(held)}))) for holder, held in pairwise(trail))
    found = (next((link for link in onward if link.target is held), None) for held, onward in steps)
    return tuple(link for link in found if link is not None)


def _names(way: Way) -> set[str]:
    return {str(link.step.key) for link in way if link.step.kind in ("global", "attribute")}


def _assigned_by_initializer(visit: Visit) -> set[str]:
    """The globals and attributes that each worker sets anew as it starts."""
    initializers = [argument.value for argument in visit.job.arguments if argument.name in _INITIALIZERS]
    if visit.job.worker is not None and visit.job.worker.initializer:
        initializers.append(visit.job.worker.initializer[0])
    codes = (function.__code__ for _, _, function in WorkerCode(initializers).functions)
    return {name for code in codes for name in bytecode.assigned_names(code, attributes=True)}


def _is_sent_along(read: Read, visit: Visit) -> bool:
    """dill copies a class or a function of the script with its attributes and defaults."""
    return read.way[-1].step.kind != "global" and any(obj is read.value for obj in visit.objects)


def _is_used(read: Read, beyond: Way, code: WorkerCode) -> bool:
    """False if the code takes only a file's name, or only other settings from where the handle is kept."""
    word = read.name.rpartition(".")[2]
    parts = {part for _, _, function in code.functions for part, _ in bytecode.parts_used(function.__code__, word)}
    if parts == {".name"}:
        return False
    takes_keys = parts and all(part is not None and not part.startswith(".") for part in parts)
    if type(read.value) is dict and takes_keys and beyond[0].step.key not in parts:
        return False
    for holder, link in zip((read.value, *(link.target for link in beyond)), beyond, strict=False):
        is_read_by_name = origins.is_users(holder) or reflect.qualified(type(holder)) in _NAMESPACES
        if is_read_by_name and link.step.kind == "attribute" and link.step.key not in code.mentioned:
            return False
    return True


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
