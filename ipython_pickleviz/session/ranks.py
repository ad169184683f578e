"""Follow the ranks that ``torch.multiprocessing.spawn`` starts, and bring their trials back to the parent."""

from __future__ import annotations

import dataclasses
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipython_pickleviz.boundaries.core.watcher import Watcher
from ipython_pickleviz.session.options import Settings


class Ranks:
    """The parent's side: a private folder in which each rank keeps its trials up to date."""

    def __init__(self) -> None:
        self._folder = ""

    def follower(self, function: Callable[..., object], settings: Settings, run: type[Any]) -> Callable[..., object]:
        """``run`` is the class that watches the rank."""
        self._folder = self._folder or tempfile.mkdtemp(prefix="picklecheck-ranks-")
        return _Follower(function, dataclasses.replace(settings, baseline=None), self._folder, run)

    def collect(self, watcher: Watcher) -> None:
        if not self._folder:
            return
        for file in sorted(Path(self._folder).glob("*.trials")):
            trials, notes = pickle.loads(file.read_bytes())
            for trial in trials:
                watcher.record(trial)
            for note in notes:
                watcher.note(note.path, note.reason, limit=note.limit)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = ""


@dataclass(frozen=True)
class _Follower:
    """The rank's side. It never waits for another rank, so it cannot make one hang."""

    function: Callable[..., object]
    settings: Settings
    folder: str
    run: type[Any]

    def __call__(self, rank: int, *args: object) -> object:
        file = Path(self.folder, f"{rank:05}-{os.getpid()}.trials")

        class RankRun(self.run):  # type: ignore[name-defined,misc]
            def recorded(self) -> None:  # at once, since the rank is killed as soon as another fails
                with suppress(OSError):
                    file.with_suffix(".new").write_bytes(pickle.dumps((self.watcher.trials, self.watcher.notes)))
                    file.with_suffix(".new").replace(file)

        run = RankRun(self.settings, lambda: vars(sys.modules["__main__"]))
        run.watcher.rank = rank
        run.start()
        error = None
        try:
            return self.function(rank, *args)
        except BaseException as raised:
            error = raised
            raise
        finally:
            run.finish(error)
            run.recorded()
