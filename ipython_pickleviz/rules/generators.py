"""Whether a random generator gives the same numbers in two workers, or in two epochs."""

from __future__ import annotations

from ipython_pickleviz.recording.record import Record, Snapshot, WorkerEpoch, name_in
from ipython_pickleviz.report.model import Lane
from ipython_pickleviz.report.observations import Route
from ipython_pickleviz.rules.lanes import lanes_of

_RESEEDING = {"seed", "manual_seed", "setstate", "set_state", "set_rng_state", "advance", "jumped"}
_MAKING = {"default_rng", "Random", "RandomState", "Generator"}
_SHUFFLING = {"shuffle", "permutation", "randperm", "sample", "pop"}
Pair = tuple[WorkerEpoch, WorkerEpoch]


def across_workers(record: Record, route: Route) -> list[Pair]:
    if may_order_a_stream(record, route):
        return []
    return [pair for pair in record.worker_pairs() if _repeats(record, route, *pair)]


def across_epochs(record: Record, route: Route) -> list[Pair]:
    """A program that gives two passes the same seed wants them to be alike."""
    pairs = (pair for pair in record.epoch_pairs() if pair[0].seed != pair[1].seed)
    return [pair for pair in pairs if _repeats(record, route, *pair)]


def may_order_a_stream(record: Record, route: Route) -> bool:
    """Workers that shuffle a stream and then take their share of it must all shuffle it alike."""
    mentions = record.code.mentions
    is_own = len(route) <= len(record.source) + 1 and route[0] != "collate_fn"
    return record.is_stream and is_own and "get_worker_info" in mentions and not _SHUFFLING.isdisjoint(mentions)


def _repeats(record: Record, route: Route, one: WorkerEpoch, other: WorkerEpoch) -> bool:
    """Code that seeds a generator anew for each item also starts from one state and changes it, and is right."""
    if not (_advances(one, route) and _advances(other, route)):
        return False
    first = digest_in(one.after_first_batch, route)
    draws_alike = first == digest_in(other.after_first_batch, route) and first != digest_in(one.at_start, route)
    if draws_alike and (one.first_keys != other.first_keys or one.worker != other.worker):
        return True
    starts = one.at_start.get(route), other.at_start.get(route)
    if starts[0] is None or starts[1] is None or starts[0].kind != "generator" or starts[0].digest != starts[1].digest:
        return False
    last = (one.at_end or one.after_first_batch)[route]
    may_reseed = not _RESEEDING.isdisjoint(record.code.mentions)
    is_replaced = last.identity != starts[0].identity or (len(route) > 1 and _is_remade(record, route))
    return not may_reseed and not is_replaced


def _is_remade(record: Record, route: Route) -> bool:
    """A new generator may get the ``id()`` of the one that it replaces."""
    return name_in(route) in record.code.writes and not _MAKING.isdisjoint(record.code.mentions)


def _advances(run: WorkerEpoch, route: Route) -> bool:
    last = (run.at_end or run.after_first_batch).get(route)
    if last is None or last.kind != "generator" or last.digest == digest_in(run.at_start, route):
        return False
    # One that is in the same state after every batch is seeded for each item. A stream may draw only at its start.
    return run.batches <= 1 or not run.first_keys or last.digest != digest_in(run.after_first_batch, route)


def digest_in(state: Snapshot, route: Route) -> int | None:
    return state[route].digest if route in state else None


def lanes_with_repeats(pairs: list[Pair], route: Route) -> tuple[Lane, ...]:
    """Later batches use the same numbers too, but stay in step only if each item draws equally many."""
    in_step = all(
        digest_in(one.after_first_batch, route) == digest_in(other.after_first_batch, route) for one, other in pairs
    )
    return lanes_of(
        (run for pair in pairs for run in pair), lambda _, number: number if in_step or not number else None
    )


def where_it_repeats(*, workers: bool, epochs: bool) -> str:
    if workers and epochs:
        return "in every worker, and again in every epoch"
    return "in every worker" if workers else "in every epoch"
