"""An object whose own class keeps it from being rebuilt."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import importable, library, loading, methods
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, raised_in_dump, short_type


def _getattr_hides_state(culprit: Culprit) -> bool:
    wrong = "__getstate__" in culprit.error or "'NoneType' object is not callable" in culprit.error
    return raised_in_dump(culprit) and wrong and culprit.chain[-1].traits.state_by_getattr


def _recognise(culprit: Culprit) -> int | None:
    in_load = culprit.cause == "raised" and not raised_in_dump(culprit)
    return last_if(culprit, in_load or _getattr_hides_state(culprit))


def _message(problem: Problem) -> str:
    error, name = problem.culprit.error, short_type(problem.blamed)
    if _getattr_hides_state(problem.culprit):
        return f"This {name} has no `__getstate__`, and its `__getattr__` does not say so with an `AttributeError`."
    if error.startswith("RecursionError"):
        return f"This {name} pickles, but loading it recurses, as when `__getattr__` reads a missing attribute."
    if error.startswith("TypeError") and "required" in error:
        return f"This {name} pickles, but loading calls its constructor without the arguments that it needs."
    return f"This {name} pickles, but its own code raises an error when the other process loads it."


RULE = Rule(
    id="fails-to-rebuild",
    title="It cannot be rebuilt",
    headline=PICKLING_FAILS,
    explanation=(
        "Loading makes an object without calling `__init__`, and then restores its state. That fails where "
        "`__getattr__` reads an attribute that is not there yet, where `__new__` or an exception's `__init__` needs "
        "arguments that were not saved, or where `__setstate__` raises. Python 3.10 also asks `__getattr__` for "
        "`__getstate__`, so there such a class can fail while it is pickled."
    ),
    symptoms=(
        "DataLoader worker exited unexpectedly",
        "RecursionError: maximum recursion depth exceeded",
        "KeyError: '__getstate__'",
        "TypeError: __new__() missing 1 required positional argument",
    ),
    advice=(
        "In `__getattr__`, raise `AttributeError` for names such as `__setstate__`, and for the attribute that it "
        "forwards to. Give a class with its own `__new__` a `__getnewargs__`, and an exception with its own arguments "
        "a `__reduce__`. If the class is a library's, do this in a subclass."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(
        loading.guard_getattr,
        methods.findable_method,
        loading.attributes_first,
        loading.hashable_first,
        loading.bypass_setattr,
        loading.complete_reduce,
        loading.complete_state,
        loading.bypass_constructor,
        library.subclass,
        importable.move_class,
    ),
)
