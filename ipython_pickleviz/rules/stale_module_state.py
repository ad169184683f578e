"""A change to a module's global that a spawned worker will not see."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import module_state, share
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, caused_by, variable_of


def _message(problem: Problem) -> str:
    if problem.culprit.details.differs_between_imports:
        return (
            f"Workers read {variable_of(problem)}, which gets another value in each of them, as a random draw or the "
            "order of a set does."
        )
    return (
        f"{variable_of(problem)} has been changed in this process, but the workers that read it import their code "
        "anew, and get the old value."
    )


RULE = Rule(
    id="stale-module-state",
    title="Workers will not see this change",
    headline=NOT_THE_SAME,
    explanation=(
        "A spawned worker imports your script and your modules afresh. A global, a class attribute or a registry that "
        "you have changed since, such as `config.BATCH = 64`, is back at the value in the file there, and "
        "nothing says so."
    ),
    symptoms=(
        "The workers use the old setting",
        "The results differ between num_workers=0 and num_workers=2",
    ),
    advice="Pass the value to the dataset or the task, or set it in a `worker_init_fn` or a pool's `initializer`.",
    recognise=caused_by("stale-module-state"),
    message=_message,
    fixes=(share.share_value, *module_state.HAND_OVER),
)
