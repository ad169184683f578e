"""The temporary files in which the workers of a loader or a pool say where they are."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from ipython_pickleviz import real_time
from ipython_pickleviz.recording import stacks

_SECONDS_FOR_STACKS = 0.5


def new_folder(owner: object) -> tuple[Path, Callable[[], None]]:
    """A folder that goes with its owner, and a function that removes it sooner."""
    folder = Path(tempfile.mkdtemp(prefix="picklecheck-workers-"))
    return folder, weakref.finalize(owner, _remove, folder, os.getpid())


def _remove(folder: Path, pid: int) -> None:
    if os.getpid() == pid:  # A forked child has a copy of the owner, and may drop that.
        shutil.rmtree(folder, ignore_errors=True)


def force_stacks(files: Mapping[int, Path]) -> None:
    """Have each worker write its stack to its file, even while native code holds the GIL. The keys are their PIDs.

    The signal may cut a system call short, so this is only for a call that has failed already.
    """
    if stacks.DUMP_SIGNAL is None:
        return
    sizes = {}
    for pid, file in files.items():
        with suppress(OSError):
            size = file.stat().st_size
            os.kill(pid, stacks.DUMP_SIGNAL)
            sizes[file] = size
    deadline = real_time.monotonic() + _SECONDS_FOR_STACKS
    with suppress(FileNotFoundError):  # A pool's worker has ended meanwhile.
        while real_time.monotonic() < deadline and any(file.stat().st_size == size for file, size in sizes.items()):
            real_time.sleep(0.01)
    real_time.sleep(0.01)  # A stack is written in many pieces.
