"""An object of a library that holds the library's own lambdas or generated functions."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import (
    PICKLING_FAILS,
    Rule,
    is_users,
    library_owner,
    pickler_of,
    raised_in_dump,
    short_type,
)

_CELLS = ("<ipython-input", "<timed", "<%", "<stdin>", "<python-input")


def _recognise(culprit: Culprit) -> int | None:
    definition, last = culprit.definition, len(culprit.chain) - 1
    if definition is None or not raised_in_dump(culprit) or culprit.chain[last].kind != "function":
        return None
    file = definition.place.file if definition.place else ""
    if file.startswith("<") and not file.startswith((*_CELLS, "<string>", "<frozen")):  # such as `<template>`
        holder = culprit.chain[max(last - 1, 0)]
        return last if is_users(holder) or holder.kind != "instance" else max(last - 1, 0)
    owner = library_owner(culprit, last)
    is_private = str(culprit.chain[owner].step.key).startswith("_")  # a user would not know it either
    return owner if definition.origin == "installed" and owner < last and not is_private else None


def _message(problem: Problem) -> str:
    subject = "is a function" if problem.blamed.kind == "function" else "holds functions"
    return (
        f"This {short_type(problem.blamed)} {subject} that its library has made at run time, with no name that "
        f"{pickler_of(problem)} could look up."
    )


RULE = Rule(
    id="library-code",
    title="A library's own lambda or generated function",
    headline=PICKLING_FAILS,
    explanation=(
        "Some objects of libraries, such as a pandas `Styler` or a Jinja template, hold lambdas or functions that were "
        "made at run time. You cannot give those a name, since the code is not yours."
    ),
    symptoms=("Can't pickle local object 'StylerRenderer.__init__.<locals>.<lambda>'",),
    advice="Keep what the object is made from, and make it in the worker. Or send it with cloudpickle.",
    recognise=_recognise,
    message=_message,
    fixes=(share.share_library_code, *groups.REMADE),
    whole=True,
)
