"""Replace process-wide state, such as ``sys.stdout``, for the trial's thread alone."""

from __future__ import annotations

import io
import sys
import tempfile
import threading
import types
import warnings
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

_ABSENT = object()


class ThreadFlag:
    """True in the thread that has entered it, until that thread leaves it."""

    def __init__(self) -> None:
        self._thread: int | None = None

    def __enter__(self) -> ThreadFlag:
        self._thread = threading.get_ident()
        return self

    def __exit__(self, *_: object) -> None:
        self._thread = None

    def __bool__(self) -> bool:
        return self._thread == threading.get_ident()


@contextmanager
def replaced(namespace: MutableMapping[str, Any], name: str, value: object) -> Iterator[None]:
    before = namespace.get(name, _ABSENT)
    namespace[name] = value
    try:
        yield
    finally:
        if before is _ABSENT:
            namespace.pop(name, None)
        else:
            namespace[name] = before


class _Stream:
    def __init__(self, real: object, in_trial: ThreadFlag) -> None:
        self._real, self._in_trial = real, in_trial
        self._discarded = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")

    def __getattr__(self, name: str) -> Any:
        if name in ("_real", "_in_trial", "_discarded"):  # A copy that is being unpickled has no attributes yet.
            raise AttributeError(name)
        return getattr(self._discarded if self._in_trial else self._real, name)


@contextmanager
def silenced(in_trial: ThreadFlag) -> Iterator[None]:
    """Drop what this thread prints or warns of."""
    with ExitStack() as stack:
        for name in ("stdout", "stderr"):
            if (real := getattr(sys, name)) is not None:
                stack.enter_context(replaced(vars(sys), name, _Stream(real, in_trial)))
        stack.enter_context(warnings.catch_warnings())
        show = warnings.showwarning
        warnings.showwarning = lambda *args, **kwargs: None if in_trial else show(*args, **kwargs)
        yield


@contextmanager
def temporary_files_in(folder: str, in_trial: ThreadFlag) -> Iterator[None]:
    real = tempfile.gettempdir
    with replaced(vars(tempfile), "gettempdir", lambda: folder if in_trial else real()):
        yield


def main_module(real: types.ModuleType, namespace: dict[str, Any], in_trial: ThreadFlag) -> types.ModuleType:
    """Return a ``__main__`` that holds ``namespace`` in the trial's thread, and acts as the real one in others."""

    class Module(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            return super().__getattribute__(name) if in_trial else getattr(real, name)

    stand_in = Module("__main__")
    vars(stand_in).update(namespace)
    return stand_in
