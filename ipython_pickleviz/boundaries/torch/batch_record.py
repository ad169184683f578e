"""What the workers of a comparison have shown of their copies of a dataset."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ipython_pickleviz.boundaries.torch.batch_worker import Batch, Started
from ipython_pickleviz.proof.sides import Result, Side
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.report.observations import Route


@dataclass
class Script:
    """What this process follows to make the same batches."""

    started: list[Started] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    has_ended: bool = False


def conclude(side: Side, *, is_stream: bool, has_init: bool) -> None:
    """Fill in what the verdict needs to know of the workers."""
    script: Script = side.script
    is_split = any(batch.knows_its_worker for batch in script.batches)
    side.is_stream = is_stream
    if any(batch.altered is not None for batch in script.batches):
        side.altered = [name for batch in script.batches for name in batch.altered or ()]
    if len(script.started) > 1:
        own = own_generators(script)
        moved = (route for batch in script.batches for route in batch.cursors if route not in own)
        side.carried = next(map(name_in, moved), "")
        side.repeats = _repeat_each_other(side.results, by_field=is_stream and not is_split)
        if is_stream and not is_split:
            side.repeats |= script.has_ended and bool(side.results) and not has_init
            side.doubt = "each worker goes through the whole stream, in a way of its own"
    if is_split or side.doubt or (has_init and not side.carried):
        side.stand_ins = len(script.started)


def own_generators(script: Script) -> set[Route]:
    """The generators in which each worker has a state of its own, which this process is given for each batch.

    One that all workers copy is left to run on here, as it would with ``num_workers=0``.
    """
    draws = [*(batch.draws for batch in script.batches), *(started.after_init for started in script.started)]
    return {route for drawn in draws for route in drawn if _is_own(route, script.started)}


def _is_own(route: Route, workers: list[Started]) -> bool:
    first, *others = (worker.after_init.get(route) for worker in workers)
    if len(route) == 1 or first is None:  # torch has seeded it, or the worker has made it.
        return True
    if others:
        return first not in others
    return randomness.is_global(route) or first != workers[0].before_init.get(route)


def _items(results: list[Result]) -> Iterator[Result]:
    return (result for result in results if result.name.startswith("item"))


def _repeat_each_other(results: list[Result], *, by_field: bool) -> bool:
    """Whether two workers gave the same varied items in the same order. ``by_field`` sees through augmentation."""
    first, second = ([it.state.fields() for it in _items(results) if it.worker == worker] for worker in (0, 1))
    count = min(len(first), len(second))
    paths = list(first[0]) if count else []
    for fields in ([path] for path in paths) if by_field else [paths]:
        one, other = ([tuple(map(item.get, fields)) for item in items[:count]] for items in (first, second))
        if one == other and len(set(one)) > 1:
            return True
    return False


def wrong_split(theirs: list[Result], ours: list[Result], *, workers_gave_all: bool) -> str:
    """Say how workers repeat or lose the items of a stream that has no item twice."""
    here = [str(result.state.fields()) for result in _items(ours)]
    given = [{str(it.state.fields()) for it in _items(theirs) if it.worker == worker} for worker in (0, 1)]
    if not here or len(set(here)) < len(here):
        return ""
    repeated, together = len(given[0] & given[1]), given[0] | given[1]
    is_known = together <= set(here)  # Otherwise the items may be random, and a few equal by chance.
    if repeated and (is_known or repeated > max(2, len(together) // 20)):
        return f"gave {repeated} of their first items twice, and this process gives each once"
    if workers_gave_all and is_known and len(together) < len(here):
        return f"gave {len(together)} items in all, and this process gives more"
    return ""


def in_the_order_of(theirs: list[Result], ours: list[Result]) -> list[Result]:
    """Workers split a stream, and batch their own parts. If the items are the same, neither is a difference."""
    waiting = defaultdict[str, list[Result]](list)
    for result in _items(ours):
        waiting[str(result.state.fields())].append(result)
    ordered = []
    for result in theirs:
        if not result.name.startswith("item"):
            ordered.append(result)
        elif same := waiting[str(result.state.fields())]:
            ordered.append(same.pop())
        else:
            return ours
    return ours if any(waiting.values()) else ordered
