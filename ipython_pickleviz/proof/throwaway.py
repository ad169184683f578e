"""Do some work in a copy of this process that can change nothing outside itself, and bring back its answer."""

from __future__ import annotations

import ctypes
import gc
import inspect
import mmap
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import forkserver, process
from pathlib import Path
from typing import Any, NoReturn

from ipython_pickleviz import real_time
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof import databases
from ipython_pickleviz.trial.guards import guard, sandbox
from ipython_pickleviz.trial.runners.forked import ChildDiedError, Pipe, run_in_child

_SHARED_BYTES = 4 << 30
_MAP_FIXED = 0x10
Answer = Callable[[object], NoReturn]


class NoAnswerError(Exception):
    """The copy gave no answer. The message says why."""


def in_copy(work: Callable[[Answer], object], seconds: float, tick: Callable[[], None]) -> Any:
    """``work`` returns its answer or, from any depth, hands it to the function that it is given."""
    deadline = real_time.monotonic() + seconds

    def check_deadline(_child: int) -> None:
        if real_time.monotonic() > deadline:
            raise NoAnswerError(f"it took longer than {seconds:g} s")

    with tempfile.TemporaryDirectory(prefix="picklecheck-", ignore_cleanup_errors=True) as scratch:
        try:
            be_copy = partial(_be_copy, work, scratch)
            answer = run_in_child(be_copy, {"TOKENIZERS_PARALLELISM": "false"}, check_deadline, tick)
        except ChildDiedError:
            raise NoAnswerError("the copy of this process crashed") from None
    if isinstance(answer, NoAnswerError):
        raise answer
    return answer


def _be_copy(work: Callable[[Answer], object], scratch: str, pipe: Pipe) -> None:
    try:
        _separate(scratch, pipe.descriptor)
        with guarded(scratch):
            try:
                pipe.answer(work(pipe.answer))
            except BaseException as error:
                pipe.answer(NoAnswerError(_explanation(error)))
    except BaseException as error:
        pipe.answer(NoAnswerError(_explanation(error)))


def _explanation(error: BaseException) -> str:
    if isinstance(error, NoAnswerError):
        return str(error)
    return guard.refusal(error) or f"a trial run raised {reflect.error_text(error)}"


@contextmanager
def guarded(scratch: str) -> Iterator[None]:
    """For the copy and its workers. Landlock, which they inherit, leaves nothing for the audit hook to do."""
    if guard.confined():
        yield
        return
    with databases.opening_read_only(), guard.refusing(scratch, workers=True):
        yield


def _separate(scratch: str, writer: int) -> None:
    descriptors = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            descriptors[descriptor] = os.fstat(descriptor).st_ino, os.readlink(f"/proc/self/fd/{descriptor}")
    sandbox.enter(scratch, writer)
    gc.unfreeze()  # a repair looks for holders; the collector stays off
    gc.get_objects = inspect.unwrap(gc.get_objects)
    copies = _unshare_memory()
    for descriptor, file in descriptors.items():
        if file in copies:
            os.dup2(copies[file], descriptor)
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)  # OpenMP's threads are not in the copy
    # The parent's fork server, its folder for sockets and its workers are not the copy's.
    vars(forkserver._forkserver).update(vars(forkserver.ForkServer()))
    for module in filter(None, (process, sys.modules.get("multiprocess.process"))):
        module.current_process()._config.pop("tempdir", None)
        module._children.clear()
    if (sharer := sys.modules.get("multiprocessing.resource_sharer")) is not None:
        vars(sharer._resource_sharer).update(vars(sharer._ResourceSharer()))
    if (tracker := sys.modules.get("multiprocessing.resource_tracker")) is not None:
        vars(tracker._resource_tracker).update(vars(tracker.ResourceTracker()))


def _unshare_memory() -> dict[tuple[int, str], int]:
    """Put a copy in place of all memory that the parent would see written: shared tensors, values and memory maps.

    Returns a descriptor of each copy, by the inode and the name of its original.
    """
    libc = ctypes.CDLL(None)
    libc.mmap.restype, libc.mmap.argtypes = (
        ctypes.c_void_p,
        (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long),
    )
    copies: dict[tuple[int, str], int] = {}
    total = 0
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, access, offset, _, inode, *name = line.split(maxsplit=5)
        path = "".join(name)
        if (
            access != "rw-s"
            or not path.startswith("/")
            or (path.startswith("/dev/") and not path.startswith(("/dev/shm/", "/dev/zero")))
        ):
            continue
        start, stop = (int(address, 16) for address in span.split("-"))
        if (total := total + stop - start) > _SHARED_BYTES:
            raise NoAnswerError(f"this process has over {_SHARED_BYTES >> 30} GB of writable shared memory to copy")
        if (int(inode), path) not in copies:
            copies[int(inode), path], file = tempfile.mkstemp()
            os.unlink(file)
        copy, at = copies[int(inode), path], int(offset, 16)
        os.ftruncate(copy, max(os.fstat(copy).st_size, at + stop - start))
        view = memoryview((ctypes.c_char * (stop - start)).from_address(start))
        with suppress(OSError):  # the pages past the end of its file
            for done in range(0, len(view), 1 << 30):
                os.pwrite(copy, view[done : done + (1 << 30)], at + done)
        libc.mmap(start, stop - start, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, copy, at)
    return copies
