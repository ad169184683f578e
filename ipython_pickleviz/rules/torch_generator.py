"""A `torch.Generator`."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, outermost, raised_in_dump


def _recognise(culprit: Culprit) -> int | None:
    if culprit.cause == "temporary-tensor" or raised_in_dump(culprit):
        return outermost(culprit, lambda thing: thing.is_a("torch._C.Generator"))
    return None


def _message(problem: Problem) -> str:
    if problem.culprit.cause == "raised":
        return "This version of torch cannot pickle a `torch.Generator`."
    return (
        "A `torch.Generator` pickles as a temporary tensor, which is gone when the worker starts, and the worker dies."
    )


RULE = Rule(
    id="torch-generator",
    title="A torch.Generator",
    headline=PICKLING_FAILS,
    explanation=(
        "Old versions of torch cannot pickle a `torch.Generator`. New ones pickle it as a temporary tensor, whose "
        "shared memory is released before the worker starts, so on Linux it passes every pickle test and then kills "
        "the worker."
    ),
    symptoms=(
        "TypeError: cannot pickle 'torch._C.Generator' object",
        "RuntimeError: unable to resize file <filename not specified> to the right size",
        "ValueError: bad value(s) in fds_to_keep",
        "DataLoader worker exited unexpectedly",
    ),
    advice="Keep the seed or the generator's state, and make the generator in the worker.",
    recognise=_recognise,
    message=_message,
    fixes=groups.REMADE,
    whole=True,
)
