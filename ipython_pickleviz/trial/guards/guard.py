"""Keep users' hooks from changing the world while a trial runs them.

An audit hook refuses what Python code attempts. In a forked child on Linux, Landlock also refuses what C code does.
This module imports nothing of ours, since the fresh interpreter loads it by its path.
"""

from __future__ import annotations

import errno
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PATH_EVENTS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), "delete a file"),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime", "os.mkdir"), "write to a file"),
}
_PAIR_EVENTS = ("os.rename", "os.link", "os.symlink")
_OTHER_EVENTS = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec"), "start a program"),
    **dict.fromkeys(("os.fork", "os.forkpty"), "start a process"),
    **dict.fromkeys(("os.killpg", "signal.pthread_kill"), "signal a process"),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.bind"), "use the network"),
}
_WATCHED = frozenset({"open", "sqlite3.connect", *_PATH_EVENTS, *_PAIR_EVENTS, *_OTHER_EVENTS})
_ACTIONS = ("open a database for writing", *{*_PATH_EVENTS.values(), *_OTHER_EVENTS.values()})
_REFUSAL = "a pickle check does not let your code"
_DENIALS = ("permission denied", "readonly database", "unable to open database", "read-only file", "bad file desc")


class Refused(PermissionError):  # noqa: N818 - reads as a word in the messages of libraries that wrap it
    """A hook tried to change something outside the trial."""


class _State(threading.local):
    scratch: str | None = None
    workers = False
    refused = ""


_state = _State()
_hooked = False
_confined = False
_sockets_detached = False


@contextmanager
def refusing(scratch: str, *, workers: bool = False) -> Iterator[None]:
    """In this thread, refuse to write outside ``scratch``, to start programs and to use the network.

    ``workers`` allows what ``multiprocessing`` needs: to fork, to share memory, and local sockets.
    """
    global _hooked
    if not _hooked:  # An audit hook cannot be removed, so it is added only once.
        _hooked = True
        sys.addaudithook(_audit)
    before = _state.scratch, _state.workers
    _state.scratch, _state.workers, _state.refused = scratch, workers, ""
    try:
        yield
    finally:
        (_state.scratch, _state.workers), _state.refused = before, ""


@contextmanager
def guarding_imports(scratch: str) -> Iterator[Callable[[BaseException], str]]:
    """Guard the imports of a new interpreter. Libraries run programs on import, so Landlock is preferred."""

    def cause(error: BaseException) -> str:
        clear_refusal()  # Modules often try to write on import and carry on, so an earlier refusal proves nothing.
        return refusal(error)

    with nullcontext() if confine(scratch) else refusing(scratch):
        yield cause


def clear_refusal() -> None:
    """Forget the last refusal, so that it is not blamed for an error in the code that runs next."""
    _state.refused = ""


def take_refusal() -> str:
    """The sentence for the last refusal, if any, even if the code has caught it and gone on."""
    what, _state.refused = _state.refused, ""
    return _sentence(what)


def notice_denials(is_users: Callable[[str], bool]) -> None:
    """Landlock tells nobody what it refuses. Look at the errors in the user's next function, until that returns."""
    depth = 0

    def on_call(frame: FrameType, _event: str, _argument: object) -> Any:
        nonlocal depth
        if not is_users(frame.f_code.co_filename):
            return None
        depth, frame.f_trace_lines = depth + 1, False
        return on_event

    def on_event(_frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal depth
        if event == "exception" and not _state.refused:
            _state.refused = _refused_action(argument[1])
        elif event == "return":
            depth -= 1
            if not depth:
                sys.settrace(None)
        return on_event

    sys.settrace(on_call)


def refusal(error: BaseException) -> str:
    """If the guard caused this error, return a sentence that says what it refused. Otherwise return ``""``."""
    return take_refusal() or _sentence(_refused_action(error))


def _sentence(what: str) -> str:
    return f"its own code tried to {what}, which a check does not allow" if what else ""


def _refused_action(error: BaseException) -> str:
    what = ""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not what and len(seen) < 20:
        seen.append(link)
        with suppress(Exception):
            if match := re.search(f"{_REFUSAL} ({'|'.join(_ACTIONS)})", str(link)):
                what = match[1]
            elif _confined and any(denial in str(link).lower() for denial in _DENIALS):
                what = "write to a file"
            elif _sockets_detached and isinstance(link, OSError) and link.errno == errno.ENOTCONN:
                what = "use the network"
        link = link.__cause__ or link.__context__
    return what


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _WATCHED and _state.scratch is not None and (what := _forbidden(event, args, _state.scratch)):
        _state.refused = what
        raise Refused(f"{_REFUSAL} {what}")


def _forbidden(event: str, args: tuple[Any, ...], scratch: str) -> str:
    def outside(path: Any) -> bool:
        if isinstance(path, int):
            return False
        name = os.path.realpath(os.fsdecode(path))
        if _state.workers and name.startswith("/dev/shm/"):
            return False
        return name != os.path.realpath(os.devnull) and not name.startswith(os.path.realpath(scratch) + os.sep)

    if _state.workers and (event == "os.fork" or (event.startswith("socket.") and type(args[1]) is str)):
        return ""
    if event == "open":
        return "write to a file" if args[2] & _WRITING and outside(args[0]) else ""
    if event == "sqlite3.connect":  # SQLite opens its file in C, where only Landlock can keep it read-only.
        harmless = _confined or args[0] in ("", ":memory:") or "mode=ro" in str(args[0]) or not outside(args[0])
        return "" if harmless else "open a database for writing"
    if event == "os.mkdir" and os.path.isdir(args[0]):
        return ""
    if event in _PATH_EVENTS:
        relative_to_descriptor = _confined and isinstance(args[-1], int) and args[-1] >= 0 and event != "os.truncate"
        return _PATH_EVENTS[event] if outside(args[0]) and not relative_to_descriptor else ""
    if event in _PAIR_EVENTS:
        return "write to a file" if outside(args[0]) or outside(args[1]) else ""
    return _OTHER_EVENTS[event]


_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # These system calls have the same numbers everywhere.
_WRITE_FILE, _CHANGE_TREE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_TCP = 0b11
_NO_NEW_PRIVILEGES = 38


def confine(scratch: str) -> bool:
    """Have Landlock refuse all later writes outside ``scratch``. Return False where it is not available."""
    global _confined, _sockets_detached
    _sockets_detached = True  # `sandbox.enter` has replaced a forked child's sockets by now.
    if sys.platform != "linux":
        return False
    import ctypes
    import struct

    libc = ctypes.CDLL(None, use_errno=True)

    def call(*arguments: int | bytes | None) -> int:
        return int(libc.syscall(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)))

    version = call(_CREATE_RULESET, None, 0, 1)
    if version < 3:  # Older versions of Landlock cannot refuse truncation.
        return False
    everything = _WRITE_FILE | _CHANGE_TREE | _REFER | _TRUNCATE
    handled = struct.pack("=QQ", everything, _TCP) if version >= 4 else struct.pack("=Q", everything)
    ruleset = call(_CREATE_RULESET, handled, len(handled), 0)
    if ruleset < 0:
        return False
    # Locks and shared values live in /dev/shm, and loading one opens it for writing.
    for path, access in ((scratch, everything), ("/dev", _WRITE_FILE | _TRUNCATE), ("/dev/shm", everything)):
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
            os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _confined = call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return _confined


def confined() -> bool:
    return _confined


def inherit(*, confined: bool) -> None:
    """Tell this module, in a new interpreter, that Landlock's rules were inherited from the parent."""
    global _confined, _sockets_detached
    _confined, _sockets_detached = confined, True
