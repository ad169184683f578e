"""A payload so large that copying it to each worker hurts."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, short_type


def _message(problem: Problem) -> str:
    size, workers = problem.culprit.details.size / 1e9, problem.site.workers
    total = f", or {size * workers:.1f} GB for {workers} workers" if workers > 1 else ""
    return f"A spawned worker gets a copy of {size:.1f} GB{total}, most of it in this {short_type(problem.blamed)}."


RULE = Rule(
    id="large-payload",
    title="A large copy for every worker",
    headline=PICKLING_FAILS,
    explanation=(
        "Under spawn and forkserver, every worker gets a pickled copy of the dataset, and again in each epoch unless "
        "the workers are persistent. That includes the whole contents of a `numpy.memmap`. Tensors are shared and do "
        "not count."
    ),
    symptoms=(
        "Each epoch takes minutes to start",
        "DataLoader worker is killed by signal: Killed",
    ),
    advice=(
        "Keep the data in a tensor, which workers share, or in a file that each worker maps for itself. Set "
        "`persistent_workers=True`."
    ),
    recognise=caused_by("large-payload"),
    message=_message,
)
