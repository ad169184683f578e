"""Whether the error with which a cell or a program has ended is one that the findings explain."""

from __future__ import annotations

from typing import NamedTuple

from ipython_pickleviz.boundaries import postmortem
from ipython_pickleviz.boundaries.core.observing import has_stopped
from ipython_pickleviz.boundaries.core.watcher import Watcher
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.session import helper_file


class Account(NamedTuple):
    explained: bool = False
    replaced: bool = False
    """True for the kind of call that we stop. A direct dump is never stopped, and keeps its own error."""


def account_for(error: BaseException | None, watcher: Watcher) -> Account:
    """Runs the trial of the call in its traceback, unless one has failed already."""
    if not isinstance(error, Exception):
        return Account()
    links = list(postmortem.chain(error))
    if any(isinstance(link, PickleCheckError) for link in links):  # ours, however wrapped, or another check's
        return Account(True, any(link is watcher.stop for link in links))
    if helper_file.explain(error, watcher):
        return Account(True, True)
    expected = [it.error for trial in watcher.trials if trial.stops for it in trial.outcome.culprits if it.error]
    likely = postmortem.looks_like_pickling(error, *expected, *([str(watcher.stop)] if watcher.stop else []))
    if likely or postmortem.came_through_workers(error):
        watcher.confirm_doubtful(" ".join(map(postmortem.whole_text, links)))
    foreseen = likely and any(trial.stops and trial.site.started for trial in watcher.trials)
    stopped = [trial for trial in watcher.trials if has_stopped(trial)]
    if stopped and not foreseen and postmortem.came_through_workers(error):
        if not stopped[-1].site.workers:  # The item's own code ran here, and may have pickled or copied something.
            with watcher.contained("the error"):
                postmortem.explain(error, watcher, libraries_too=False)
        return Account(True)
    if foreseen and not watcher.options.past_loaders:
        return Account(True, True)
    numbers, notes = [], len(watcher.notes)
    with watcher.contained("the error"):
        numbers = postmortem.explain(error, watcher, libraries_too=likely)
    if foreseen or watcher.failed(numbers):
        return Account(True, not any(watcher.trials[number].site.does.supposed for number in numbers))
    said = any(item.limit for item in watcher.notes[notes:]) or any(trial.silenced for trial in watcher.trials)
    is_from_workers = bool(watcher.trials) and postmortem.came_through_workers(error)
    if not said and (is_from_workers or postmortem.is_ours_to_explain(error)):
        kind = reflect.class_qualname(type(error))
        watcher.note("", f"it ended with {kind}, from pickling or a worker, and the check found no cause", limit=True)
    return Account()
