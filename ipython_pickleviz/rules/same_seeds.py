"""A global generator that the user's code seeds alike in every worker or epoch."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import GLOBAL_GENERATORS, Record
from ipython_pickleviz.repair.fixes.seeding import seed_in_workers, use_worker_seed
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import SameSeeds
from ipython_pickleviz.rules import generators
from ipython_pickleviz.rules.rule import COPIES_APART, Rule


def _ask(record: Record) -> Iterator[SameSeeds]:
    for name in GLOBAL_GENERATORS:
        workers, epochs = generators.across_workers(record, (name,)), generators.across_epochs(record, (name,))
        if pairs := [*workers, *epochs]:
            one, other = pairs[0]
            is_from_start = generators.digest_in(one.at_start, (name,)) == generators.digest_in(other.at_start, (name,))
            route = ("worker_init_fn",) if record.has_init_fn and is_from_start else record.source
            lanes = generators.lanes_with_repeats(pairs, (name,))
            may_order = generators.may_order_a_stream(record, (name,))
            yield SameSeeds(name, bool(workers), bool(epochs), may_order, route=route, lanes=lanes)
            return


def _message(problem: Problem) -> str:
    seen = problem.observed(SameSeeds)
    where = generators.where_it_repeats(workers=seen.across_workers, epochs=seen.across_epochs)
    seeder = "This `worker_init_fn`" if seen.route == ("worker_init_fn",) else "The dataset's own code"
    return (
        f"`{seen.generator}` gave the same random numbers {where}. {seeder} replaces the seed that torch has chosen "
        "with one that does not change."
    )


RULE = Rule(
    id="same-seeds",
    title="Workers are given the same seed again",
    headline=COPIES_APART,
    explanation=(
        "Workers start anew in each epoch, and `worker_init_fn` runs each time. One that seeds with `42 + worker_id` "
        "makes every epoch draw the numbers of the first. One that seeds with a constant makes the workers equal too."
    ),
    symptoms=("The augmentations are the same in every epoch",),
    advice=(
        "Seed from `torch.utils.data.get_worker_info().seed % 2**32`, or leave the seeding to torch. For a run that "
        "can be repeated, call `torch.manual_seed` once in the main process. If every pass is meant to be the same, "
        "as for validation, put `# picklecheck: ignore[same-seeds]` on the loader."
    ),
    observes=SameSeeds,
    ask=_ask,
    message=_message,
    fixes=(use_worker_seed, seed_in_workers),
)
