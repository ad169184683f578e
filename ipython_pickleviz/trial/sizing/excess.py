"""Find the branches that are costly to hand to workers, though nothing fails."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.sizing.counts import ObjectCounter
from ipython_pickleviz.trial.sizing.ledger import Ledger

LARGE_PAYLOAD = 500_000_000
MANY_OBJECTS = 2_000_000


def find_excess(visit: Visit, ledger: Ledger) -> None:
    copied, counter = visit.size - visit.shared_bytes, ObjectCounter(visit)
    count = round(sum(map(counter.count, visit.payload)))
    if count >= MANY_OBJECTS:
        heaviest = main_holder(visit, counter.count)
        visit.fail(heaviest, "many-objects", stage="cost", certain=False, details=Details(count=count, size=copied))
    elif copied >= LARGE_PAYLOAD:
        heaviest = main_holder(visit, lambda obj: ledger.size(obj) or 0)
        visit.fail(heaviest, "large-payload", stage="cost", certain=False, details=Details(size=copied))


def main_holder(visit: Visit, weight: Callable[[object], float]) -> object:
    """The innermost object that still makes up most of the whole."""
    way: list[Any] = [max(visit.payload, key=weight)]
    whole = weight(way[0])
    while len(view := visit.view(way[-1])) <= 1000:
        inner = [obj for obj in gc.get_referents(view) if not any(obj is passed for passed in way)]
        if not inner or weight(heaviest := max(inner, key=weight)) < whole / 2:
            break
        way.append(heaviest)
    owner = next((obj for obj in reversed(way) if not reflect.is_container(obj)), None)
    return owner if owner is not None and _is_own_state(owner, way[-1], visit) else way[-1]


def _is_own_state(owner: object, part: object, visit: Visit) -> bool:
    """Whether ``part`` is where the owner keeps its attributes, items or layers, which a user never names."""
    attributes = reflect.instance_dict(owner)
    stores = [attributes.get(name) for adapter in visit.job.adapters for name in adapter.forwarded(type(owner))]
    handed_over = [it for it in visit.view(owner)[1:5] if not any(it is held for held in attributes.values())]
    return any(part is own for own in (attributes, *stores, *handed_over))
