"""A tensor that carries autograd history."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import lazy, tensors
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if


def _recognise(culprit: Culprit) -> int | None:
    has_graph = "non-leaf tensor" in culprit.error or "graph leaves" in culprit.error
    return last_if(culprit, culprit.cause == "raised" and has_graph)


def _message(problem: Problem) -> str:
    return "This tensor was computed with gradients on, and its autograd history cannot leave the process."


RULE = Rule(
    id="tensor-graph",
    title="A tensor with autograd history",
    headline=PICKLING_FAILS,
    explanation=(
        "A tensor that was computed from a model's parameters remembers how, for the backward pass. That graph cannot "
        "go to another process, so torch refuses the tensor, although plain pickle takes it."
    ),
    symptoms=(
        "RuntimeError: Cowardly refusing to serialize non-leaf tensor which requires_grad",
        "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol",
    ),
    advice="Call `.detach()` on it, or compute it under `torch.no_grad()`.",
    recognise=_recognise,
    message=_message,
    fixes=(tensors.detach, tensors.without_graph, tensors.detach_in_place, lazy.leave_behind),
)
