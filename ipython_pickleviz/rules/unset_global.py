"""A variable that only the parent has set."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import module_state, share
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, caused_by, variable_of


def _message(problem: Problem) -> str:
    in_script = problem.culprit.details.module == "__main__"
    where = "under the `__main__` guard, or by what that calls" if in_script else "after its module was imported"
    return f"Workers read {variable_of(problem)}, but do not have it, because it is set only {where}."


RULE = Rule(
    id="unset-global",
    title="Workers do not have this variable",
    headline=NOT_THE_SAME,
    explanation=(
        "A spawned worker runs the top of your script and imports your modules, and nothing more. A global that is set "
        'under `if __name__ == "__main__":`, as parsed arguments often are, or by a function that runs later, does '
        "not exist there. A forked worker has it, so this shows only on macOS, Windows and Python 3.14."
    ),
    symptoms=("NameError: name 'args' is not defined", "Caught NameError in DataLoader worker process 0"),
    advice="Pass the value to the dataset or the task, or set it in a `worker_init_fn` or a pool's `initializer`.",
    recognise=caused_by("unset-global"),
    message=_message,
    fixes=(share.share_value, module_state.import_at_top, *module_state.HAND_OVER),
)
