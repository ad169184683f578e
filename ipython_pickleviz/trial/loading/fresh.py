"""Look names up in a fresh interpreter, since a forked child has every module imported already."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Sequence
from multiprocessing import process
from typing import NamedTuple

from ipython_pickleviz.objects import origins
from ipython_pickleviz.trial.guards.limits import Clock
from ipython_pickleviz.trial.runners.interpreter import run_in_interpreter

Name = tuple[str, str]


class Answer(NamedTuple):
    error: str = ""
    unchecked: str = ""
    digest: str = ""
    limit: bool = False
    unset: bool = False
    """True if the module was imported, and lacks the name."""


cache: dict[Hashable, Answer] = {}
_MAX_CACHED = 2000
SCRIPT = "__main__", "__name__"
"""A name to ask for, only to learn whether the script runs."""
_PROGRAM = os.path.join(os.path.dirname(__file__), "fresh_main.py")


class SetUp(NamedTuple):
    """What the fresh interpreter does before it answers."""

    script: str
    modules: tuple[str, ...]
    """The modules to import, after the script."""
    ignored: frozenset[str]
    """The attributes to leave out of digests."""
    parts: tuple[tuple[str, tuple[str, ...]], ...]
    """For a ``module:name``, the only keys or attributes that count."""


def look_up(names: Sequence[Name], set_up: SetUp, clock: Clock, *, anew: bool = False) -> dict[Name, Answer]:
    """Import each ``(module, qualified name)``. With ``anew``, the answers come from a second interpreter."""
    state = (_state(), set_up, anew) if names else None
    answers = {name: cache[state, name] for name in names if (state, name) in cache}
    if unknown := [name for name in dict.fromkeys(names) if name not in answers]:
        clock.begin("lookup")
        for name, answer in zip(unknown, _ask(unknown, set_up, clock), strict=True):
            answers[name] = answer
            if not answer.limit and not answer.error:  # Installing a package can mend an error without our noticing.
                cache[state, name] = answer
    return answers


def remember(answers: dict[Hashable, Answer]) -> None:
    """Add to the cache what a forked trial has looked up."""
    if len(cache) > _MAX_CACHED:
        cache.clear()
    cache.update(answers)


def worker_path() -> list[str]:
    """A spawned worker's ``sys.path``, where ``''`` means the working directory when multiprocessing was imported."""
    path = list(map(str, sys.path))
    if "" in path:
        path[path.index("")] = vars(process)["ORIGINAL_DIR"] or ""
    return path


def _state() -> int:
    """Return a cache key that changes whenever the import path or one of the user's module files does."""
    stamps = []
    for name in list(sys.modules):
        file = origins.module_file(name)
        if file and name not in origins.MAIN_NAMES and origins.file_origin(file) == "user":
            try:
                status = os.stat(file)
            except OSError:
                continue
            stamps.append((file, status.st_mtime_ns, status.st_size))
    return hash((tuple(worker_path()), os.stat(".").st_ino, tuple(stamps)))


def _ask(names: list[Name], set_up: SetUp, clock: Clock) -> list[Answer]:
    script: dict[str, str] = {}
    if set_up.script:
        spec = getattr(sys.modules["__main__"], "__spec__", None)
        script = {"init_main_from_name": spec.name} if spec else {"init_main_from_path": set_up.script}
    request: dict[str, object] = {
        "path": worker_path(),
        "argv": sys.argv,
        "script": script,
        "modules": set_up.modules,
        "parts": dict(set_up.parts),
        "ignored": list(set_up.ignored),
        "names": names,
    }
    seconds = 2 * clock.seconds
    with clock.paused(seconds + 1):
        answers, status = run_in_interpreter(_PROGRAM, request, seconds)
    if status is None:
        unanswered = Answer(unchecked=f"it took longer than the limit of {seconds:g} s", limit=True)
    else:
        unanswered = Answer(unchecked=f"the interpreter ended with status {status}")
    return [Answer(**answer) for answer in answers] + [unanswered] * (len(names) - len(answers))
