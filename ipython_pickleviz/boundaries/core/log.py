"""Keep the trials of one check, and the notes on what it could not judge."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace

from ipython_pickleviz.boundaries.core.listener import Listener
from ipython_pickleviz.report.facts import Outcome, Trial
from ipython_pickleviz.report.model import Unchecked

_MAX_NOTES = 100


class TrialLog:
    """A trial is known by its number, which is its position in ``trials``."""

    def __init__(self, listener: Listener) -> None:
        self.trials: list[Trial] = []
        self.notes: list[Unchecked] = []
        self.updates = 0
        """How often a trial has been changed."""
        self.lock = threading.RLock()
        self._listener = listener
        self._numbers: dict[Hashable, int] = {}

    def add(self, trial: Trial) -> int:
        """Keep a trial, or count it with an earlier one from the same line that found the same."""
        with self.lock:
            number = self._numbers.setdefault(_key_of(trial), len(self.trials))
            if number == len(self.trials):
                self.trials.append(self._listener.without_silenced(trial))
                self._listener.on_trials_changed()
            else:
                self.count_again(number)
            return number

    def count_again(self, number: int) -> None:
        self.trials[number] = replace(self.trials[number], times=self.trials[number].times + 1)

    def update(self, number: int, change: Callable[[Trial], Trial]) -> None:
        """Give a trial what has been seen since it ran."""
        with self.lock:
            self.trials[number] = self._listener.without_silenced(change(self.trials[number]))
            self.updates += 1
            self._listener.on_trials_changed()

    def complete(self, number: int, outcome: Outcome) -> bool:
        """Give a trial a fuller outcome. False if it stands for other calls too, or holds what workers did."""
        with self.lock:
            trial = self.trials[number]
            if trial.times > 1 or any(culprit.observation for culprit in trial.outcome.culprits):
                return False
            if outcome.culprits:  # The next call from this line may not have them.
                self._numbers = {key: other for key, other in self._numbers.items() if other != number}
            self.update(number, lambda trial: replace(trial, outcome=outcome, silenced=()))
            return True

    def note(self, item: Unchecked) -> None:
        if item not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(item)


def _key_of(trial: Trial) -> Hashable:
    site, outcome = trial.site, trial.outcome
    call = site.label, site.action, site.target, site.stack[:1], site.owner, site.rank
    found = frozenset((it.stage, it.cause, it.chain[-1].path, it.chain[-1].type) for it in outcome.culprits)
    return call, found, outcome.unchecked, outcome.provided, outcome.watched
