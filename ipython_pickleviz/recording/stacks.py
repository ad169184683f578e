"""A worker's Python stack: while it runs, when it raises, and after it has crashed."""

from __future__ import annotations

import codecs
import faulthandler
import os
import re
import signal
import traceback
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import FrameType, TracebackType

from ipython_pickleviz.report.observations import Frame

DUMP_SIGNAL: int | None = getattr(signal, "SIGURG", None)
"""Makes a worker write its stack even while native code holds the GIL. A process that does not know it ignores it."""
_MAX_FRAMES = 60
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


def running_stack(innermost: FrameType) -> tuple[Frame, ...]:
    return _frames(list(traceback.walk_stack(innermost)))


def raised_stack(outermost: TracebackType | None) -> tuple[Frame, ...]:
    return _frames(list(traceback.walk_tb(outermost))[::-1])


def _frames(entries: list[tuple[FrameType, int]]) -> tuple[Frame, ...]:
    return _of_worker(Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in entries)


def _of_worker(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    """A forked worker still has the frames of the main process above its own."""
    own = takewhile(lambda frame: frame.function != "_bootstrap", frames)
    return tuple(frame for frame in own if not is_ours(frame.file))[:_MAX_FRAMES]


def dump_stack_on_crash(path: Path) -> int:
    """In a worker. Handlers that are installed already still run afterwards, and the user's own dumps stay theirs."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    if not faulthandler.is_enabled():
        faulthandler.enable(descriptor, all_threads=False)
    if DUMP_SIGNAL is not None and signal.getsignal(DUMP_SIGNAL) == signal.SIG_DFL:
        faulthandler.register(DUMP_SIGNAL, descriptor, all_threads=False)
    return descriptor


def dumped_stack(path: Path) -> tuple[Frame, ...]:
    """The last stack that the worker has written to its file; empty if it left none."""
    text = ""
    with suppress(FileNotFoundError):
        text = path.read_text("ascii", "replace")
    last = text.rpartition("Stack (most recent call first)")[2]  # From Python 3.14, a "C stack trace" follows it.
    entries = _DUMPED_FRAME.findall(last)
    return _of_worker(Frame(_unescaped(file), int(line), _unescaped(name)) for file, line, name in entries)


def _unescaped(text: str) -> str:
    """faulthandler escapes what is not ASCII, but leaves the backslashes of a Windows path as they are."""
    escape = r"\\(x[89a-f][0-9a-f]|u[0-9a-f]{4}|U[0-9a-f]{8})"
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)


def remove_our_frames(error: BaseException) -> None:
    """Make the traceback read as it would without a check. Its first frame has caught the error, and so stays."""
    entry = error.__traceback__
    while entry is not None:
        while entry.tb_next is not None and is_ours(entry.tb_next.tb_frame.f_code.co_filename):
            entry.tb_next = entry.tb_next.tb_next
        entry = entry.tb_next
