"""Let the code that is compared read SQLite files where Landlock is missing. SQLite writes in C, past every guard."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ipython_pickleviz.trial.guards.onethread import replaced

REFUSED_WRITE = "attempt to write a readonly database"


@contextmanager
def opening_read_only() -> Iterator[None]:
    """In this thread, ``sqlite3.connect`` opens files for reading alone."""
    with ExitStack() as stack:
        for name in ("sqlite3", "sqlite3.dbapi2"):
            with suppress(ImportError):
                module = vars(importlib.import_module(name))
                connect = partial(_connect, module["connect"], threading.get_ident())
                stack.enter_context(replaced(module, "connect", connect))
        yield


def _connect(real: Callable[..., object], thread: int, database: Any, *args: Any, **kwargs: Any) -> object:
    if threading.get_ident() == thread and os.path.isfile(database):
        path = Path(os.fsdecode(database)).absolute()
        # Even a reader would leave the files of a write-ahead log behind.
        options = "mode=ro" if os.path.exists(f"{path}-wal") else "mode=ro&immutable=1"
        return real(f"{path.as_uri()}?{options}", *args, **{**kwargs, "uri": True})
    return real(database, *args, **kwargs)


@contextmanager
def read_only(connection: Any) -> Iterator[None]:
    """For a connection that is open already."""
    cursor = importlib.import_module("sqlite3").Cursor(connection)
    (before,) = cursor.execute("pragma query_only").fetchone()
    cursor.execute("pragma query_only = 1")
    try:
        yield
    finally:
        cursor.execute(f"pragma query_only = {before}")
