"""An object whose own class keeps it from being rebuilt."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import entries, groups, importable, library, loading, methods, rebuild
from ipython_pickleviz.report.facts import Culprit, Problem, Thing
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, is_users, library_owner, raised_in_dump, short_type

_GUARD = (
    "In `__getattr__`, raise `AttributeError` for names such as `__setstate__`, and for the attribute that it "
    "forwards to."
)
_REMAKE = "Keep what it is made from, such as a path or plain values, and make it again where it is needed."


def _getattr_hides_state(culprit: Culprit) -> bool:
    wrong = "__getstate__" in culprit.error or "'NoneType' object is not callable" in culprit.error
    return raised_in_dump(culprit) and wrong and culprit.chain[-1].traits.state_by_getattr


def _recognise(culprit: Culprit) -> int | None:
    last = len(culprit.chain) - 1
    if _getattr_hides_state(culprit):
        return last
    if culprit.cause != "raised" or raised_in_dump(culprit):
        return None
    thing = culprit.chain[last]
    is_native = thing.definition.origin == "installed" and thing.traits.built_on.startswith(_package(thing))
    return library_owner(culprit, last) if is_native else last


def _package(thing: Thing) -> str:
    return thing.type.partition(".")[0] + "."


def _explain(problem: Problem) -> tuple[str, str]:
    """What goes wrong, and what to do about it."""
    thing, error = problem.culprit.chain[-1], problem.culprit.error
    name = short_type(problem.blamed)
    if thing.kind == "method":
        return (
            f"A worker looks this method up by the name `{thing.traits.code_name}`, and the object's class has no "
            "method of that name.",
            "Make it an ordinary method of the class, or bind a top-level function with `functools.partial`.",
        )
    if _getattr_hides_state(problem.culprit):
        return (
            f"This {name} has no `__getstate__`, and its `__getattr__` does not say so with an `AttributeError`.",
            _GUARD,
        )
    if thing is not problem.blamed or "__cinit__" in error:
        return f"This {name} pickles, but a part of it is C or C++ data that cannot be unpickled.", _REMAKE
    if error.startswith("TypeError") and "required" in error:
        hook = "`__getnewargs__` that returns" if "__new__" in error else "`__reduce__` that returns the class and"
        return (
            f"This {name} pickles, but unpickling calls its code without the arguments that it needs.",
            f"Give the class a {hook} those arguments. If it has pickling methods already, let them pass all of them.",
        )
    if thing.traits.forwards and error.startswith(("RecursionError", "KeyError", "TypeError: 'NoneType'")):
        return f"This {name} pickles, but unpickling calls its `__getattr__` before it has any attributes.", _GUARD
    if thing.traits.has_setstate:
        return (
            f"This {name} pickles, but its `__setstate__` raises an error when it is unpickled.",
            "`__init__` does not run when an object is unpickled. Make sure that `__getstate__` returns all that "
            "`__setstate__` reads, and that the files which it opens are still there.",
        )
    if thing.traits.built_on in ("dict", "list", "set"):
        return (
            f"This {name} pickles, but unpickling adds its items before it has its attributes, and that raises an "
            "error.",
            f"Send a plain `{thing.traits.built_on}` instead, or give the class a `__reduce__` that returns the class "
            "and the arguments of its constructor.",
        )
    return f"This {name} pickles, but its own code raises an error when it is unpickled.", _REMAKE


def _message(problem: Problem) -> str:
    """Where the cause is the user's own error, they need to see it."""
    cause = _explain(problem)[0]
    return f"{cause.removesuffix('.')} ({problem.culprit.error})." if "raises an error" in cause else cause


def _advice(problem: Problem) -> str:
    advice = _explain(problem)[1]
    in_subclass = not is_users(problem.blamed) and problem.blamed.kind == "instance" and advice != _REMAKE
    return f"{advice} The class is a library's, so make any change to it in a subclass." if in_subclass else advice


RULE = Rule(
    id="fails-to-rebuild",
    title="It pickles, but cannot be unpickled",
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
    special_advice=_advice,
    fixes=(
        loading.guard_getattr,
        methods.findable_method,
        loading.attributes_first,
        loading.hashable_first,
        loading.bypass_setattr,
        loading.complete_reduce,
        loading.complete_state,
        *groups.when(
            lambda request: request.blamed is request.chain[-1], loading.bypass_constructor, loading.bypass_hooks
        ),
        *groups.when(
            lambda request: request.blamed.kind == "instance" and not is_users(request.blamed),
            rebuild.rebuild_attribute,
            entries.reopen_each,
            library.subclass,
        ),
        *groups.when(lambda request: request.blamed.definition.origin == "installed", library.remake),
        importable.move_class,
    ),
)
