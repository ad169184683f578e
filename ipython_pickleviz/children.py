"""Keep the end of our own child processes from the program's ``SIGCHLD`` handler."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def unnoticed_children() -> Iterator[None]:
    """If a child of the program's own has ended meanwhile, the handler hears of it afterwards."""
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    if sys.platform == "win32" or not hasattr(os, "waitid") or not is_main:
        yield
        return
    if not callable(handler := signal.getsignal(signal.SIGCHLD)):
        yield
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, handler)
        with suppress(ChildProcessError):
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                signal.raise_signal(signal.SIGCHLD)
