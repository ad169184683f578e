"""Cut a forked child off from all that it shares with its parent: output, files, signals and memory."""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import gc
import logging
import os
import signal
import socket
import stat
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from ipython_pickleviz.trial.guards import guard

if sys.platform != "win32":
    import fcntl
    import resource

_MAX_COPIED_BYTES = 16 << 20
"""A file open for reading and writing is copied for the child up to this size, and is read-only above it."""
_PARENT_DEATH_SIGNAL = 1


def enter(scratch: str, keep: int) -> None:
    """Isolate this forked child. ``keep`` is the descriptor on which it answers its parent."""
    _freeze()
    sys.settrace(None)
    sys.setprofile(None)
    os.setpgid(0, 0)  # Only the parent gets Ctrl-C, and it can kill this group as a whole.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        signal.signal(number, signal.SIG_DFL)
    faulthandler.disable()
    _silence()
    _detach_descriptors(keep, scratch)
    _limit_memory()
    _die_with_parent()
    sys.dont_write_bytecode = True
    tempfile.tempdir = os.environ["TMPDIR"] = scratch
    guard.confine(scratch)


def _freeze() -> None:
    """Keep the parent's objects from being collected, but visible to dill, which looks for weak proxies' targets."""
    get_objects = gc.get_objects

    @functools.wraps(get_objects)
    def with_frozen(generation: int | None = None) -> list[object]:
        gc.unfreeze()
        try:
            return get_objects(generation)
        finally:
            gc.freeze()

    gc.disable()
    gc.freeze()
    gc.get_objects = with_frozen


def _silence() -> None:
    """Discard all output. The streams are patched and not replaced, because the user's objects may hold them."""
    logging.disable()
    warnings.showwarning = lambda *_, **__: None
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, TypeError):  # Builtin streams cannot be patched, but their descriptors are.
            cls = type(stream)
            cls.write, cls.flush = lambda _, text: len(text), lambda _: None  # type: ignore[method-assign]
            vars(stream).pop("write", None)  # IPython 9 leaves the real method on the stream itself.
    with suppress(AttributeError, KeyError):
        # ipykernel would try for three seconds to hand each message, as of a progress bar, to the parent.
        sys.modules["ipykernel.iostream"].IOPubThread.schedule = lambda *_: None
    with suppress(AttributeError, KeyError):
        sys.modules["IPython"].get_ipython().display_pub.publish = lambda *_, **__: None


def _detach_descriptors(keep: int, scratch: str) -> None:
    """Give each open file an offset of its own, and send writes to files, pipes and sockets nowhere."""
    descriptors = list(map(int, os.listdir("/proc/self/fd")))
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        if descriptor in (keep, null):
            continue
        with suppress(OSError):
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if descriptor <= 2 or stat.S_ISFIFO(status.st_mode):
                os.dup2(null, descriptor)
            elif stat.S_ISSOCK(status.st_mode):
                _replace(descriptor, _dead_socket())
            elif stat.S_ISREG(status.st_mode):
                _replace(descriptor, _private_file(descriptor, flags & os.O_ACCMODE, status.st_size, scratch))
    os.close(null)


def _replace(descriptor: int, replacement: int) -> None:
    os.dup2(replacement, descriptor)
    os.close(replacement)


def _dead_socket() -> int:
    return socket.socket(socket.AF_UNIX).detach()


def _private_file(descriptor: int, access: int, size: int, scratch: str) -> int:
    path, offset = f"/proc/self/fd/{descriptor}", os.lseek(descriptor, 0, os.SEEK_CUR)
    shared_memory = os.readlink(path).startswith(("/dev/shm/", "/memfd:")) or "/pymp-" in os.readlink(path)
    if access == os.O_RDONLY or (access == os.O_RDWR and size > _MAX_COPIED_BYTES and not shared_memory):
        private = os.open(path, os.O_RDONLY)
    else:
        private, name = tempfile.mkstemp(dir=scratch)
        os.unlink(name)
        if access == os.O_RDWR and size <= _MAX_COPIED_BYTES:
            os.write(private, os.pread(descriptor, size, 0))
        os.ftruncate(private, size)
    os.lseek(private, offset, os.SEEK_SET)
    return private


def _limit_memory() -> None:
    """Allow half of the free memory, and ask the OOM killer to choose this process first."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError, IndexError):
        free = _read_bytes("/proc/meminfo", "MemAvailable:")
        with suppress(OSError, ValueError):
            group = Path("/sys/fs/cgroup")
            free = min(free, int((group / "memory.max").read_text()) - int((group / "memory.current").read_text()))
        allowed = int(os.environ.get("PICKLECHECK_MEMORY_MB", 0)) << 20 or max(free // 2, 1 << 30)
        limit, hard = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = _read_bytes("/proc/self/status", "VmData:") + allowed
        if limit == resource.RLIM_INFINITY or wanted < limit:
            resource.setrlimit(resource.RLIMIT_DATA, (wanted, hard))


def _read_bytes(file: str, label: str) -> int:
    return int(Path(file).read_text().partition(label)[2].split()[0]) << 10


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
