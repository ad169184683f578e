"""A change to a module's global that a spawned worker will not see."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import module_state, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import Rule, last_if


def _recognise(culprit: Culprit) -> int | None:
    return last_if(culprit, culprit.cause == "stale-module-state")


def _message(problem: Problem) -> str:
    traits = problem.culprit.traits
    return (
        f"`{traits['module']}.{traits['global']}` has been changed in this process, and code that runs in the workers "
        "reads it. They import the module afresh, and get the value in the file."
    )


RULE = Rule(
    id="stale-module-state",
    title="Workers will not see this change",
    explanation=(
        "A spawned worker imports your modules afresh. A global that you have changed from the notebook, such as "
        "`config.BATCH = 64`, is back at the value in the file there, and nothing says so."
    ),
    symptoms=(
        "The workers use the old setting",
        "The results differ between num_workers=0 and num_workers=2",
    ),
    advice="Pass the value to the dataset and keep it as an attribute, or set it again in a `worker_init_fn`.",
    recognise=_recognise,
    message=_message,
    fixes=(share.share_value, module_state.set_in_workers),
)
