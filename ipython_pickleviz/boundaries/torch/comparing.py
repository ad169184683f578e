"""``--compare``: fetch a dataset's items in a real worker and in a copy of this process."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ipython_pickleviz.boundaries.core.observing import with_observation
from ipython_pickleviz.boundaries.core.watcher import Watcher, watchers
from ipython_pickleviz.boundaries.torch import probes
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.throwaway import NoAnswerError, in_copy
from ipython_pickleviz.proof.verdict import Proof, judge_items
from ipython_pickleviz.proof.view import Question, View
from ipython_pickleviz.report.observations import DifferentItems
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.locating.describe import Describer, shown
from ipython_pickleviz.trial.run import forks

_TIMEOUTS = 4
"""A side may take so many times the time limit, since a worker has to start."""


def dataset(obj: object, numbers: Sequence[int], argument: Argument, watcher: Watcher) -> None:
    if not watcher.options.compare:
        return
    if not probes.gives_items(obj):
        watcher.note(
            argument.path, "there are no items to compare: it is no dataset, or torch is not imported", limit=True
        )
        return
    loader(sys.modules["torch"].utils.data.DataLoader(obj, batch_size=None), numbers, watcher, argument)


def loader(original: Any, numbers: Sequence[int], watcher: Watcher, argument: Argument) -> None:
    """Compare the items of a loader whose trials have found no error."""
    if not watcher.options.compare or watcher.stopped(numbers):
        return
    site, name = watcher.trials[numbers[0]].site, reflect.class_qualname(type(shown(argument)))
    if site.action == "none":
        return
    try:
        with watcher.runner.working():
            proof = _compare(lambda question: probes.loader(site.target, original, question), watcher)
    except NoAnswerError as error:
        proof = Proof("unknown", str(error))
    if proof.outcome == "different":
        chain = Describer(watcher.listener.variables()).chain(argument, [])
        seen = DifferentItems(proof.text, severity="error")
        watcher.log.update(numbers[0], lambda trial: with_observation(trial, seen, chain))
    elif proof.outcome == "same":
        hint = " Add `--target spawn` to compare with a spawned one." if site.target == "fork" else ""
        watcher.compared[f"`{name}`: {proof.text}.{hint}"] = None
    else:
        watcher.compared[f"The items of `{name}` could not be compared: {proof.text}."] = None
        watcher.note(argument.path, "its items could not be compared", limit=not proof.unsteady)


def _compare(look: Callable[[Question], View], watcher: Watcher) -> Proof:
    if not forks():
        return Proof("unknown", "that takes a throwaway copy of this process, which can only be made on Linux")
    # Two workers must hash strings alike, or an order that differs from this process's would pass for chance.
    hash_seed = os.environ.get("PYTHONHASHSEED", "")
    hash_seed = hash_seed if hash_seed.isdecimal() else str(random.SystemRandom().randrange(1, 2**32))

    def view(in_worker: bool) -> View:
        def work(_: object) -> View:
            watchers.clear()
            os.environ["PYTHONHASHSEED"] = hash_seed
            return look(Question(in_worker, items=watcher.options.compare))

        seen: View = in_copy(
            work, _TIMEOUTS * watcher.options.timeout, lambda: watcher.listener.show_progress("compare")
        )
        return seen

    return judge_items(view)
