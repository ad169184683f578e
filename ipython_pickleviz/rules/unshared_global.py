"""A shared value, lock or queue in a global, of which each spawned worker makes its own."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import module_state, share
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, caused_by, variable_of


def _message(problem: Problem) -> str:
    return (
        f"{variable_of(problem)} is meant to be shared between processes, but a spawned worker runs the file again "
        "and makes its own, so nothing that it does there arrives here."
    )


RULE = Rule(
    id="unshared-global",
    title="Workers do not share this variable",
    headline=NOT_THE_SAME,
    explanation=(
        "A forked worker inherits a global `multiprocessing.Value`, `Array`, `Lock` or `Queue`, a manager's list, or "
        "a tensor in shared memory. A spawned worker runs the file again, and so makes one of its own. A counter then "
        "stays at 0, a lock keeps nobody out, and a queue stays empty."
    ),
    symptoms=("A shared counter stays at 0", "queue.get() waits for ever on macOS or Windows"),
    advice="Give it to each worker as it starts: in a pool's `initargs`, a process's `args`, or the dataset.",
    recognise=caused_by("unshared-global"),
    message=_message,
    fixes=(share.share_value, *module_state.HAND_OVER),
)
