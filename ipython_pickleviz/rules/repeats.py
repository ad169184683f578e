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


def fields_in_step(one: WorkerEpoch, other: WorkerEpoch, *, all_distinct: bool) -> list[str]:
    """The fields that are the same in both, where the others are unreadable or are drawn at random in each worker."""
    items, others = one.items, other.items
    is_augmented = any(route[0] in GLOBAL_GENERATORS for route in one.changes())
    if not items or not (is_augmented or not whole_items(one)):
        return []
    columns = {field: ([it.get(field) for it in items], [it.get(field) for it in others]) for field in items[0]}
    return [
        field
        for field, (ours, theirs) in columns.items()
        if None not in ours and are_in_step(ours, theirs, all_distinct=all_distinct)
    ]


def only_counts(run: WorkerEpoch, field: str) -> bool:
    """Whether a field's numbers only rise, only fall, or go round. Fresh random items may well carry such a field."""
    numbers = [value for item in run.items if isinstance(value := item.get(field), (int, float))]
    if len(numbers) < len(run.items):
        return False
    periods = range(1, len(numbers) // 2 + 1)
    return sorted(numbers) in (numbers, numbers[::-1]) or any(numbers[n:] == numbers[:-n] for n in periods)


def are_the_same_set(one: Sequence[Hashable], other: Sequence[Hashable]) -> bool:
    """Whether both hold the same varied items, in any order."""
    return Counter(one) == Counter(other) and 2 * len(set(one)) > max(len(one), 2)


def overlap(one: Sequence[Hashable], other: Sequence[Hashable]) -> bool:
    """Whether they share more items than chance explains.

    Items that are equal by nature, or are drawn with replacement, recur as often within one worker as between two.
    """
    ours, theirs = Counter(one), Counter(other)
    between = sum(1 for item, count in ours.items() if count == 1 and theirs[item] == 1)
    within = len(one) - len(ours) + len(other) - len(theirs)
    return between >= _CONVINCING_OVERLAP and between > 10 * within
