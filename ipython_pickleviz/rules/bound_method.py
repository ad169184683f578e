"""A bound method that brings its whole owner along."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, importable, lazy, methods, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, is_users, short_type


def dragging_method(culprit: Culprit, blamed: int) -> int | None:
    """The position of a method that is the only way to the blamed object, and has no use for it."""
    chain = culprit.chain
    for at, thing in enumerate(chain[: max(blamed - 1, 0)]):
        uses = thing.traits.self_uses
        in_library = at > 0 and not is_users(thing) and not is_users(chain[at - 1]) and chain[at - 1].kind == "instance"
        if uses is not None and chain[at + 1].step.key == "__self__" and not in_library:
            held = chain[at + 2].step
            only_way = all(any(other.identity == thing.identity for other in alias) for alias in culprit.aliases)
            is_named = held.kind == "attribute" and not str(held.key).endswith("__")  # not pydantic's own storage
            if only_way and is_named and "*" not in uses and held.key not in uses:
                return at
    return None


def _message(problem: Problem) -> str:
    at = dragging_method(problem.culprit, problem.index) or 0
    method, owner = problem.culprit.chain[at : at + 2]
    return (
        f"The method `{method.definition.qualname}` takes its whole {short_type(owner)} along, including this "
        f"{short_type(problem.blamed)}, which it does not use and which cannot be pickled."
    )


RULE = Rule(
    id="bound-method",
    title="A method takes its whole object along",
    headline=PICKLING_FAILS,
    explanation=(
        "A bound method is pickled as its object plus a name. Passing `self.collate` therefore sends all of `self`: "
        "the trainer, its loaders and their iterators, whether the method uses them or not."
    ),
    symptoms=(
        "TypeError: cannot pickle 'torch._C.Generator' object",
        "NotImplementedError: ('{} cannot be pickled', '_StatefulMultiProcessingDataLoaderIter')",
        "cannot pickle 'weakref.ReferenceType' object",
    ),
    advice="Make the method a plain function, and bind the few values that it needs with `functools.partial`.",
    # It recognises nothing itself: another rule finds the object to blame, and this one then takes over.
    message=_message,
    fixes=(
        *groups.when(
            lambda request: request.culprit.cause == "main-name",
            share.share_definition,
            methods.detach_method,
            importable.move_to_module,
        ),
        *groups.when(
            lambda request: request.culprit.cause != "main-name",
            methods.detach_method,
            lazy.leave_behind,
            *groups.REMADE,
        ),
    ),
    whole=True,
)
