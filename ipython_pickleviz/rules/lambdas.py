"""A lambda, which has no name to travel by."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, local, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, raised_in_dump


def _recognise(culprit: Culprit) -> int | None:
    thing = culprit.chain[-1]
    return last_if(culprit, raised_in_dump(culprit) and thing.definition.qualname.endswith("<lambda>"))


def _message(problem: Problem) -> str:
    factory = problem.blamed.step.key == "default_factory"
    subject = "The default of this `defaultdict` is a lambda" if factory else "This is a lambda"
    return f"{subject}: pickle sends a function by its name, and a lambda has none."


RULE = Rule(
    id="lambda",
    title="A lambda cannot be pickled",
    headline=PICKLING_FAILS,
    explanation=(
        "pickle sends a function as its module and name, never as code. Every lambda is called `<lambda>`, so no name "
        "leads back to it. It often hides in a transform, a `collate_fn` or a `defaultdict`."
    ),
    symptoms=(
        "Can't pickle <function <lambda>>: attribute lookup <lambda> on __main__ failed",
        "Can't pickle local object 'Vocab.__init__.<locals>.<lambda>'",
        "Can't get local object",
    ),
    advice=(
        "Write it as a `def` at the top level of a module that workers can import, and bind the values that it "
        "captures with `functools.partial`."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(local.name_task, share.share_definition, local.missing_keys, local.name_lambda, *groups.REMADE),
)
