"""Follow the ranks that ``torch.multiprocessing.spawn`` or Lightning starts, and bring their trials back."""

from __future__ import annotations

import dataclasses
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
from ipython_pickleviz.boundaries.core.watcher import Watcher
from ipython_pickleviz.report.facts import Trial
from ipython_pickleviz.report.model import Unchecked
from ipython_pickleviz.session.options import Settings

RANK_OF = "--rank-of"
"""The command's option by which a rank learns where to report."""


class _Found(NamedTuple):
    """What one rank has found so far."""

    trials: list[Trial]
    notes: list[Unchecked]
    shortened: Shortened | None


class Ranks:
    """The parent's side: a private folder in which each rank keeps its trials up to date."""

    def __init__(self) -> None:
        self._folder = ""

    def folder_with(self, settings: Settings) -> str:
        self._folder = self._folder or tempfile.mkdtemp(prefix="picklecheck-ranks-")
        Path(self._folder, "settings").write_bytes(pickle.dumps(dataclasses.replace(settings, baseline=None)))
        return self._folder

    def command_for_rank(self, command: list[str], settings: Settings) -> list[str]:
        if RANK_OF in command:  # one of the launchers has imported the other's function, hook and all
            return command
        return [command[0], "-m", "ipython_pickleviz", RANK_OF, self.folder_with(settings), *command[1:]]

    def collect(self, watcher: Watcher) -> None:
        if not self._folder:
            return
        for file in sorted(Path(self._folder).glob("*.trials")):
            found: _Found = pickle.loads(file.read_bytes())
            for trial in found.trials:
                watcher.record(trial)
            for note in found.notes:
                watcher.note(note.path, note.reason, limit=note.limit)
            if watcher.shortening is not None and found.shortened is not None:
                watcher.shortening.take_over(found.shortened)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = ""


@contextmanager
def as_rank(rank: int, folder: str, run_class: type[Any]) -> Iterator[None]:
    """The rank's side. It never waits for another rank, so it cannot make one hang."""
    file = Path(folder, f"{rank:05}-{os.getpid()}.trials")
    try:
        settings = pickle.loads(Path(folder, "settings").read_bytes())
    except FileNotFoundError:  # the check has ended
        settings = None
    if settings is None:
        yield
        return

    class RankRun(run_class):  # type: ignore[misc]
        def on_trials_changed(self) -> None:  # A rank is killed as soon as another fails, so this cannot wait.
            watcher = self.watcher
            found = _Found(watcher.trials, watcher.notes, watcher.shortening and watcher.shortening.so_far())
            with suppress(OSError):
                file.with_suffix(".new").write_bytes(pickle.dumps(found))
                file.with_suffix(".new").replace(file)

    run = RankRun(settings, lambda: vars(sys.modules["__main__"]))
    run.watcher.rank = rank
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


@dataclass(frozen=True)
class WatchedRankFunction:
    function: Callable[..., object]
    folder: str
    run: type[Any]
    """The class that watches the rank."""

    def __call__(self, rank: int, *args: object) -> object:
        with as_rank(rank, self.folder, self.run):
            return self.function(rank, *args)
