"""Let this process exit, although the program has left a thread or a process running that Python would wait for."""

from __future__ import annotations

import atexit
import gc
import io
import multiprocessing
import os
import sys
import threading
from contextlib import suppress

_SECONDS_TO_END = 5
_CUT_OFF = (
    f"picklecheck: a thread or a process still runs {_SECONDS_TO_END} s after your program's end, and is ended too. "
    "If it was writing a file, that file may be incomplete."
)


def leave_stragglers_behind(status: int) -> None:
    """Call it just before the exit. ``atexit`` functions still run, and open files are written out."""
    threads_have_ended = threading.Event()
    atexit.register(threads_have_ended.set)  # The last to be registered runs first.
    timer = threading.Timer(_SECONDS_TO_END, _leave, [threads_have_ended, status])
    timer.daemon = True
    timer.start()


def _leave(threads_have_ended: threading.Event, status: int) -> None:
    children = [child for child in multiprocessing.active_children() if not child.daemon]
    if children or not threads_have_ended.is_set():
        with suppress(ValueError, OSError):
            print(_CUT_OFF, file=sys.stderr, flush=True)
    for child in children:
        child.terminate()
    if not threads_have_ended.is_set():
        atexit._run_exitfuncs()
        flush_files()
        os._exit(status)


def flush_files() -> None:
    """Python drops the buffer of a file that a cycle or a traceback still holds at exit, and a kernel its output."""
    files = [obj for obj in gc.get_objects() if type(obj) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(ValueError, OSError):  # It is closed, or nobody reads it any more.
            file.flush()
