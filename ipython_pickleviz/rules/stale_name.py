"""A class or function whose name now belongs to something else."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import dynamic, groups, local, paths, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, name_of, raised_in_dump, short_type


def _recognise(culprit: Culprit) -> int | None:
    named = culprit.definition is not None and culprit.definition.origin != "stdlib"
    gone = culprit.details.bound_to or culprit.details.file_gone or culprit.chain[-1].kind == "function"
    by_name = "not the same object" in culprit.error or (named and gone and "PicklingError" in culprit.error)
    return last_if(culprit, raised_in_dump(culprit) and by_name)


def _message(problem: Problem) -> str:
    details, name = problem.culprit.details, name_of(problem)
    if problem.culprit.definition is None:
        kind = short_type(problem.blamed)
        return f"This {kind} goes by the name of the function that it wraps, so pickle finds that function instead."
    if details.file_gone:
        file = f"`{problem.culprit.definition.module}.py`"
        return f"{name} came from {file}, which is gone. Run the cells that define it and its objects again."
    if details.wrapped:
        return f"The name {name} belongs to a wrapper around this object, so pickle cannot find the object by it."
    if details.same_name:
        return f"{name} was defined again after this object was made, so the name now leads to a different definition."
    if details.bound_to == "":
        return f"The name {name} no longer exists in its module, so pickle cannot find this object by it."
    return f"The name {name} has been given to something else, so pickle cannot find this object by it."


RULE = Rule(
    id="stale-name",
    title="Its name now belongs to something else",
    headline=PICKLING_FAILS,
    explanation=(
        "pickle checks that a class's or function's name still leads to that very object. It does not once the "
        "defining cell has run again or the module was reloaded, once the name was given to something else, or where "
        "a decorator has replaced the function with a wrapper."
    ),
    symptoms=("Can't pickle <class '__main__.MyDataset'>: it's not the same object as __main__.MyDataset",),
    advice=(
        "After running a definition again or reloading its module, make the objects that use it again too. For a "
        "decorator, use `functools.wraps`, or keep both names: `def _step(...)`, and then `step = decorator(_step)`."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(
        share.share_definition,
        local.lift_definition,
        dynamic.name_wrapper,
        paths.load_by_own_name,
        *groups.NAMED,
        *groups.OWN,
        share.share_anyway,
    ),
)
