"""A change in the main process that persistent workers never see."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record, name_in
from ipython_pickleviz.repair.fixes.loaders import restart_workers
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import ChangeNotSeen
from ipython_pickleviz.rules.rule import COPIES_APART, Rule


def _ask(record: Record) -> Iterator[ChangeNotSeen]:
    # The main process may fetch an item itself, and so change what workers change in their own copies too.
    by_fetching = {route for run in record.epochs.values() for route in run.changes()}
    changed = record.changed_in_main
    for route, epoch in changed.items():
        holders = [route[:length] for length in range(1, len(route))]
        if any(holder in changed or holder in by_fetching for holder in holders):
            continue
        if route not in by_fetching and name_in(route) not in record.code.writes:
            yield ChangeNotSeen(epoch, route=route)


def _message(problem: Problem) -> str:
    epoch = problem.observed(ChangeNotSeen).epoch
    return (
        f"The main process changed `{problem.blamed.path}` before epoch {epoch} (counted from 0), and the workers went "
        "on with the old value. With `persistent_workers=True` they keep the copy that they got when they started."
    )


RULE = Rule(
    id="stale-workers",
    title="Persistent workers miss a change",
    headline=COPIES_APART,
    explanation=(
        "Workers get their copy of the dataset when they start. Usually that is in every epoch, so a `set_epoch`, a "
        "new image size or another transform reaches them. Persistent workers start only once."
    ),
    symptoms=("set_epoch has no effect", "Progressive resizing or switching off an augmentation does nothing"),
    advice=(
        "Set `persistent_workers=False`. Or keep the value in shared memory, such as "
        "`torch.tensor(64).share_memory_()`, and change it in place."
    ),
    observes=ChangeNotSeen,
    ask=_ask,
    message=_message,
    fixes=(restart_workers,),
)
