"""A random generator of the user's, of which every worker has an equal copy."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import GLOBAL_GENERATORS, Record
from ipython_pickleviz.repair.fixes.seeding import seed_in_workers
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import GeneratorRepeats
from ipython_pickleviz.rules import generators
from ipython_pickleviz.rules.rule import COPIES_APART, Rule


def _ask(record: Record) -> Iterator[GeneratorRepeats]:
    states = (run.at_end or run.after_first_batch for run in record.epochs.values())
    kinds = {route: it.generator for state in states for route, it in state.items() if it.generator}
    for route, kind in kinds.items():
        if route[0] in GLOBAL_GENERATORS:
            continue
        workers, epochs = generators.across_workers(record, route), generators.across_epochs(record, route)
        if workers or epochs:
            lanes = generators.lanes_with_repeats([*workers, *epochs], route)
            may_order = generators.may_order_a_stream(record, route)
            yield GeneratorRepeats(kind, bool(workers), bool(epochs), may_order, route=route, lanes=lanes)


def _is_made_in_worker(problem: Problem) -> bool:
    return problem.blamed.type in ("object", "NoneType")


def _message(problem: Problem) -> str:
    seen = problem.observed(GeneratorRepeats)
    where = generators.where_it_repeats(workers=seen.across_workers, epochs=seen.across_epochs)
    if _is_made_in_worker(problem):
        return f"This generator gave the same random numbers {where}. Workers make it themselves, from the same seed."
    return (
        f"This generator gave the same random numbers {where}. A worker starts with a copy of it, and torch gives new "
        "seeds only to `torch`, `random` and `numpy.random` themselves."
    )


def _advice(problem: Problem) -> str:
    if problem.observed(GeneratorRepeats).may_order_a_stream:
        return (
            "The workers must agree on the order of a stream before they split it. Seed the generator in `__iter__` "
            "with `info.seed - info.id`, from `info = get_worker_info()`: that is new in each epoch, and equal in all."
        )
    if _is_made_in_worker(problem):
        return "Make it with the seed `torch.utils.data.get_worker_info().seed`, which is new in each worker and epoch."
    return ""


RULE = Rule(
    id="repeated-random",
    title="Workers draw the same random numbers",
    headline=COPIES_APART,
    explanation=(
        "torch gives `random`, `numpy.random` and `torch` a new seed in each worker and epoch. It knows nothing of a "
        "generator that a dataset, a transform, a `collate_fn` or a module holds. Every worker gets that in the same "
        "state, in every epoch, so the same crops and the same noise come again and again."
    ),
    symptoms=("The augmentations are the same in every epoch", "The model trains worse with num_workers > 0"),
    advice=(
        "Seed it in a `worker_init_fn`, where `info = torch.utils.data.get_worker_info()` gives the worker's own copy "
        "and a new seed. For example: `info.dataset.rng = numpy.random.default_rng(info.seed)`."
    ),
    observes=GeneratorRepeats,
    ask=_ask,
    message=_message,
    fixes=(seed_in_workers,),
    special_advice=_advice,
)
