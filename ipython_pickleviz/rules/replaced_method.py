"""A method that was replaced on one object, which a worker's copy loses."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import methods
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, caused_by


def _message(problem: Problem) -> str:
    name = problem.blamed.definition.qualname.rpartition(".")[2]
    return (
        f"`{name}` was set on this one object, but a worker looks a method up by its name, and would silently call "
        "that of the class instead."
    )


RULE = Rule(
    id="replaced-method",
    title="A method that was replaced on one object",
    headline=NOT_THE_SAME,
    explanation=(
        "A bound method is pickled as its object plus its function's name, and loaded by looking that name up. After "
        "`dataset.load = MethodType(load, dataset)`, the look-up in the worker finds the method of the class."
    ),
    symptoms=("A patched method has no effect once num_workers is above 0",),
    advice="Bind the function with `functools.partial(function, obj)`, or override the method in a subclass.",
    recognise=caused_by("replaced-method"),
    message=_message,
    fixes=(methods.findable_method,),
)
