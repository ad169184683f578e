"""The fallback for a failure that no other rule knows."""

from __future__ import annotations

import re

from ipython_pickleviz.repair.fixes import groups, lazy, rebuild, views
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, is_saved, is_users, library_owner, pickler_of, short_type

_NATIVE = re.compile(r"TypeError: cannot pickle '[\w.]+' object$")


def _recognise(culprit: Culprit) -> int | None:
    last = len(culprit.chain) - 1
    return last if is_users(culprit.chain[last]) else library_owner(culprit, last)


def _message(problem: Problem) -> str:
    culprit, kind, pickler = problem.culprit, short_type(problem.blamed), pickler_of(problem)
    if views.POINTERS in culprit.error:
        return f"This {kind} holds an address in this process's memory, which would mean nothing in another process."
    if problem.blamed.is_a("_ctypes.Array"):
        return f"ctypes makes the class {kind} at run time, so {pickler} cannot refer to it by name."
    if culprit.definition is not None and "<locals>" in culprit.definition.qualname:
        return f"This {kind} depends on something that its library defines inside a function, so {pickler} fails on it."
    if problem.blamed is culprit.chain[-1] and not is_users(problem.blamed) and _NATIVE.match(culprit.error):
        return f"A {kind} keeps its data in C or C++ code, and gives {pickler} no way to save it."
    return f"This {kind} makes {pickler} fail, with this error: {culprit.error.rstrip('.')}."


def _special_advice(problem: Problem) -> str:
    if is_saved(problem):
        return "Save the values that it is made from, and make it again after loading."
    if problem.culprit.stage == "return":
        return "Take what you need from it in the worker, and return that as strings, numbers, arrays or tensors."
    return ""


RULE = Rule(
    id="unknown",
    title="It cannot be pickled",
    headline=PICKLING_FAILS,
    explanation=(
        "The pickler failed on this object, for a reason that no rule recognises. Usually it is a type from a C "
        "extension that wraps native state, a weak reference, or a class whose own `__getstate__` or `__reduce__` "
        "raises. The report gives the library's own message."
    ),
    symptoms=(
        "TypeError: cannot pickle '...' object",
        "ctypes objects containing pointers cannot be pickled",
        "no default __reduce__ due to non-trivial __cinit__",
    ),
    advice=(
        "If the workers need it, build it there from values that can be pickled. If they do not, leave it out in "
        "`__getstate__`."
    ),
    recognise=_recognise,
    message=_message,
    special_advice=_special_advice,
    fixes=(
        *groups.when(views.is_pointer, views.explain_pointer, rebuild.rebuild_attribute, lazy.leave_behind),
        *groups.when(lambda request: not views.is_pointer(request), *groups.REMADE),
    ),
)
