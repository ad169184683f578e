"""Follow the ranks that ``torch.multiprocessing.spawn`` or Lightning starts, and bring their trials back."""

from __future__ import annotations

import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ipython_pickleviz.boundaries.core.shortening import Shortened
from ipython_pickleviz.boundaries.core.watcher import Watcher, active_shortening
from ipython_pickleviz.report.facts import Trial
from ipython_pickleviz.report.model import Unchecked
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.stragglers import leave_stragglers_behind

RANK_OF = "--rank-of"
"""The command's option by which a rank learns where to report."""
_PARENT = "parent.trials"


class _Found(NamedTuple):
    """What one rank has found so far."""

    trials: list[Trial]
    notes: list[Unchecked]
    shortened: Shortened | None


class Ranks:
    """A private folder in which the parent and each of its ranks keep their trials up to date."""

    def __init__(self) -> None:
        self._folder = ""
        """That of this process's ranks."""
        self.own_file: Path | None = None
        """In its parent's folder, if this process is a rank."""

    def folder_with(self, settings: Settings, follower: object, watcher: Watcher) -> str:
        self._folder = self._folder or tempfile.mkdtemp(prefix="picklecheck-ranks-")
        _replace(Path(self._folder, "settings"), (settings, follower))
        self.share(watcher)
        return self._folder

    def _own_files(self) -> list[Path]:
        as_parent = Path(self._folder, _PARENT) if self._folder else None
        return [file for file in (self.own_file, as_parent) if file is not None]

    def share(self, watcher: Watcher) -> None:
        shortened = None if watcher.shortening is None else watcher.shortening.so_far()
        for file in self._own_files():
            with suppress(OSError):
                _replace(file, _Found(watcher.trials, watcher.notes, shortened))

    def of_others(self) -> list[_Found]:
        """What the parent and the other ranks have found so far."""
        found = []
        for own in self._own_files():
            with suppress(OSError):
                files = sorted(file for file in own.parent.glob("*.trials") if file != own)
                found += [pickle.loads(file.read_bytes()) for file in files]
        return found

    def is_awaited(self) -> bool:
        """False in a rank whose parent has gone on to make the last report."""
        return self.own_file is None or self.own_file.parent.exists()

    def collect(self, watcher: Watcher) -> None:
        if not self._folder:
            return
        for file in sorted(Path(self._folder).glob("[0-9]*.trials")):
            found: _Found = pickle.loads(file.read_bytes())
            for trial in found.trials:
                watcher.record(trial)
            for note in found.notes:
                watcher.note(note.path, note.reason, limit=note.limit)
            if (shortening := watcher.shortening or active_shortening()) and found.shortened:
                shortening.take_over(found.shortened)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = ""


def _replace(file: Path, value: object) -> None:
    file.with_suffix(".new").write_bytes(pickle.dumps(value))
    file.with_suffix(".new").replace(file)


def command_for_rank(command: list[str], folder: str) -> list[str]:
    if RANK_OF in command:  # one of the launchers has imported the other's function, hook and all
        return command
    return [command[0], "-m", "ipython_pickleviz", RANK_OF, folder, *command[1:]]


@contextmanager
def as_rank(rank: int, folder: str, run_class: type[Any]) -> Iterator[None]:
    """The rank's side. It never waits for another rank, so it cannot make one hang."""
    try:
        settings, follower = pickle.loads(Path(folder, "settings").read_bytes())
    except FileNotFoundError:  # the check has ended
        settings = follower = None
    if settings is None:
        yield
        return
    run = run_class(settings, lambda: vars(sys.modules["__main__"]))
    run.watcher.rank, run.follower = rank, follower
    run.ranks.own_file = Path(folder, f"{rank:05}-{os.getpid()}.trials")
    run.start()
    error = None
    try:
        yield
    except BaseException as raised:
        error = raised
        if not run.has_ended_program(error):
            raise
    finally:
        run.finish(error)
        run.on_trials_changed()
    if run.has_ended_program(error):
        leave_stragglers_behind(0)


@dataclass(frozen=True)
class WatchedRankFunction:
    function: Callable[..., object]
    folder: str
    run: type[Any]
    """The class that watches the rank."""

    def __call__(self, rank: int, *args: object) -> object:
        with as_rank(rank, self.folder, self.run):
            return self.function(rank, *args)
