"""Whether two workers have sent the same data. Equal items alone prove nothing: they may be equal by nature."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from ipython_pickleviz.recording.record import GLOBAL_GENERATORS, WorkerEpoch

_CONVINCING_OVERLAP = 12


def whole_items(run: WorkerEpoch) -> list[Hashable]:
    """One digest for each item; none at all if some field could not be read."""
    items = [tuple(item.values()) for item in run.items]
    return [] if any(None in item for item in items) else list(items)


def are_in_step(one: Sequence[Hashable], other: Sequence[Hashable], *, all_distinct: bool) -> bool:
    """Whether both begin with the same varied items."""
    length = min(len(one), len(other))
    distinct = len(set(one[:length]))
    is_varied = distinct >= 2 and (not all_distinct or 2 * distinct > length)
    return is_varied and one[:length] == other[:length]


def field_in_step(one: WorkerEpoch, other: WorkerEpoch, *, all_distinct: bool) -> str | None:
    """A field that is the same in both, where the others are unreadable or are drawn at random in each worker."""
    items, others = one.items, other.items
    is_augmented = any(route[0] in GLOBAL_GENERATORS for route in one.changes())
    if not items or not (is_augmented or not whole_items(one)):
        return None
    for field in items[0]:
        ours, theirs = [item.get(field) for item in items], [item.get(field) for item in others]
        if None not in ours and are_in_step(ours, theirs, all_distinct=all_distinct):
            return field
    return None


def overlap(one: Sequence[Hashable], other: Sequence[Hashable], *, are_complete: bool) -> bool:
    """Whether both hold the same items in another order.

    Items that are equal by nature, or are drawn with replacement, recur as often within one worker as between two.
    """
    ours, theirs = Counter(one), Counter(other)
    if are_complete and ours == theirs and 2 * len(ours) > max(len(one), 2):
        return True
    between = sum(1 for item, count in ours.items() if count == 1 and theirs[item] == 1)
    within = len(one) - len(ours) + len(other) - len(theirs)
    return between >= _CONVINCING_OVERLAP and between > 10 * within
