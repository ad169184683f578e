"""A layer whose weights torch computes through a parametrization."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, is_saved, last_if, short_type


def _recognise(culprit: Culprit) -> int | None:
    return last_if(culprit, "Serialization of parametrized modules" in culprit.error)


def _message(problem: Problem) -> str:
    return (
        f"This {short_type(problem.blamed)} has a parametrization, such as `weight_norm`, and torch does not pickle "
        "such a layer whole."
    )


def _special_advice(problem: Problem) -> str:
    if is_saved(problem):
        return ""
    return (
        "Pass the model's `state_dict()`, build the model in the worker, and call `load_state_dict` there. If it is no "
        "longer trained, `torch.nn.utils.parametrize.remove_parametrizations(layer, name)` makes the layer a plain "
        "one with the same output."
    )


RULE = Rule(
    id="parametrized-model",
    title="A model with a parametrized layer",
    headline=PICKLING_FAILS,
    explanation=(
        "`weight_norm`, `spectral_norm`, `orthogonal` and `register_parametrization` give a layer a class that is made "
        "at run time. torch refuses to pickle it, and so any model that holds it. The weights are all in the model's "
        "`state_dict()`."
    ),
    symptoms=("RuntimeError: Serialization of parametrized modules is only supported through state_dict()",),
    advice=(
        "Save the weights with `torch.save(model.state_dict(), path)`. To load them, build the model with the same "
        "parametrizations, and call `model.load_state_dict(torch.load(path))`."
    ),
    recognise=_recognise,
    message=_message,
    special_advice=_special_advice,
    whole=True,
)
