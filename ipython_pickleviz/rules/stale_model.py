"""A function that compiles a plain model for itself, after the model's own variable has changed."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import compiled
from ipython_pickleviz.report.facts import UNCOMPILED, Problem
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, caused_by


def _message(problem: Problem) -> str:
    details = problem.culprit.details
    name, plain = f"`{details.variable}`", f"`{UNCOMPILED}{details.variable}`"
    if details.why == "mode":
        return f"An `eval()` or `train()` of {name} has not reached {plain}, which the function uses."
    return f"{name} has been replaced or changed, but the function still uses the earlier model in {plain}."


RULE = Rule(
    id="stale-model",
    title="The function uses an earlier model",
    headline=NOT_THE_SAME,
    explanation=(
        "After a repair, a function compiles `uncompiled_model` for itself, while other code uses the compiled "
        "`model`. They share their weights. Another model under the name `model` does not reach the function, nor "
        "does `eval()` on a scripted one."
    ),
    symptoms=("The rows come from the previous model, or from dropout",),
    advice="Make the same change to both variables. If they are meant to differ, rename one of them.",
    recognise=caused_by("stale-model"),
    message=_message,
    fixes=(compiled.follow_model,),
)
