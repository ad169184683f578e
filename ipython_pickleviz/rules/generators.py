"""Whether a random generator gives the same numbers in two workers, or in two epochs."""

from __future__ import annotations

from ipython_pickleviz.recording.record import Record, Snapshot, WorkerEpoch
from ipython_pickleviz.report.model import Lane
from ipython_pickleviz.report.observations import Route
from ipython_pickleviz.rules.lanes import lanes_of
from ipython_pickleviz.rules.repeats import are_in_step, whole_items

_RESEEDING = {"seed", "manual_seed", "setstate", "set_state", "set_rng_state", "advance", "jumped"}
_SHUFFLING = {"shuffle", "permutation", "randperm", "sample", "pop"}
Pair = tuple[WorkerEpoch, WorkerEpoch]


def across_workers(record: Record, route: Route) -> list[Pair]:
    pairs = [pair for pair in record.worker_pairs() if _repeats(record, route, *pair)]
    if not pairs or not _is_of_a_split_stream(record, route):
        return pairs
    if not _SHUFFLING.isdisjoint(record.code.mentions):
        return []
    return [pair for pair in pairs if _draws_for_its_own_items(route, *pair)]


def across_epochs(record: Record, route: Route) -> list[Pair]:
    """A program that gives two passes the same seed wants them to be alike."""
    pairs = (pair for pair in record.epoch_pairs() if pair[0].seed != pair[1].seed)
    return [pair for pair in pairs if _repeats(record, route, *pair)]


def may_order_a_stream(record: Record, route: Route) -> bool:
    """Workers that shuffle or mix a stream, and then take their share of it, must all draw the same numbers."""
    return _is_of_a_split_stream(record, route) and not across_workers(record, route)


def _is_of_a_split_stream(record: Record, route: Route) -> bool:
    is_of_a_transform = len(route) > 1 and route[:-1] not in record.code.streams
    # Workers that send the same items, with no end in sight, take no shares.
    are_alike = (
        not one.exhausted and are_in_step(whole_items(one), whole_items(other), all_distinct=False)
        for one, other in record.worker_pairs()
    )
    return record.is_stream and not is_of_a_transform and not any(are_alike)


def _draws_for_its_own_items(route: Route, one: WorkerEpoch, other: WorkerEpoch) -> bool:
    """Workers that also draw for the items which they skip have drawn different amounts after their first batch."""
    first = digest_in(one.after_first_batch, route)
    return first == digest_in(other.after_first_batch, route) and digest_in(one.at_end, route) not in (None, first)


def _repeats(record: Record, route: Route, one: WorkerEpoch, other: WorkerEpoch) -> bool:
    """Code that seeds a generator anew for each item also starts from one state and changes it, and is right."""
    if not (_advances(one, route) and _advances(other, route)):
        return False
    first = digest_in(one.after_first_batch, route)
    draws_alike = first == digest_in(other.after_first_batch, route) and first != digest_in(one.at_start, route)
    if draws_alike and (one.first_keys != other.first_keys or one.worker != other.worker):
        return True
    start, last = one.at_start.get(route), (one.at_end or one.after_first_batch)[route]
    if start is None or start.kind != "generator":  # It is made on first use, and not anew for each item or pass.
        is_kept = one.batches > 1 and route in one.after_first_batch
        return (
            draws_alike and is_kept and not record.is_stream and one.after_first_batch[route].identity == last.identity
        )
    may_reseed = not _RESEEDING.isdisjoint(record.code.mentions)
    return start.digest == digest_in(other.at_start, route) and start.identity == last.identity and not may_reseed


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
