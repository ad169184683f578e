"""A tensor that a pickling hook makes on the spot."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import tensors
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, outermost, short_type


def _recognise(culprit: Culprit) -> int | None:
    if culprit.cause != "temporary-tensor":
        return None
    made = outermost(culprit, lambda thing: thing.step.kind == "state")
    return len(culprit.chain) - 1 if made is None else made - 1


def _message(problem: Problem) -> str:
    return (
        f"Pickling this {short_type(problem.blamed)} makes a temporary tensor, whose shared memory is gone when the "
        "worker starts, so the worker dies."
    )


RULE = Rule(
    id="temporary-tensor",
    title="A tensor made while pickling",
    headline=PICKLING_FAILS,
    explanation=(
        "On Linux a tensor goes to a starting worker as a file descriptor for shared memory. If `__getstate__` or "
        "`__reduce__` makes the tensor and nothing else keeps it, the descriptor is closed before the worker starts."
    ),
    symptoms=(
        "RuntimeError: unable to resize file <filename not specified> to the right size",
        "ValueError: bad value(s) in fds_to_keep",
    ),
    advice="Have `__getstate__` return a NumPy array, a list or bytes, or a tensor that the object goes on holding.",
    recognise=_recognise,
    message=_message,
    fixes=(tensors.share_by_file,),
)
