"""A generator or another iterator in mid-flight."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, iterators, lazy, library
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, is_users, raised_in_dump, short_type

_RUNNING = ("generator", "coroutine", "async_generator")


def _recognise(culprit: Culprit) -> int | None:
    chain = culprit.chain
    at = len(chain) - 1
    if not raised_in_dump(culprit) or not (chain[at].is_a(*_RUNNING) or chain[at].traits.iterator):
        return None
    if culprit.definition is not None or is_users(chain[at]):
        return None
    while at and chain[at].step.kind == "state" and chain[at - 1].traits.iterator and not is_users(chain[at - 1]):
        at -= 1  # `map`, `zip` and their kin, around a generator that has no name
    return at


def _message(problem: Problem) -> str:
    thing = problem.blamed
    if thing.type != "generator":
        return f"This {short_type(thing)} is in the middle of its work, and its position cannot be saved."
    if problem.index == 0 and problem.culprit.argument == "generator":
        return "`from_generator` needs the function itself, but was given the generator that a call of it returns."
    started = "that has been started" if thing.traits.started else "object"
    return f"This is a generator {started}: a paused function, which cannot be pickled."


RULE = Rule(
    id="generator",
    title="A generator or iterator",
    headline=PICKLING_FAILS,
    explanation=(
        "A generator is a paused function with live local variables, which no pickler can save. The same goes for "
        "most iterators over files, loaders and other generators. Taking one look at a sampler or stream is often "
        "enough to leave one behind in it."
    ),
    symptoms=(
        "TypeError: cannot pickle 'generator' object",
        "NotImplementedError: ('{} cannot be pickled', '_MultiProcessingDataLoaderIter')",
        "generator must be callable",
    ),
    advice=(
        "Keep the function that makes the generator and call it in `__iter__`, or turn a finite one into a list. If a "
        "look at the data left it behind, give the workers a fresh object."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(
        iterators.pass_function,
        iterators.collect_results,
        iterators.keep_position,
        *groups.when(lambda request: not iterators.may_stream(request), iterators.materialise),
        *groups.OWN,
        iterators.materialise,
        iterators.fresh_copy,
        library.subclass,
        library.remake,
        lazy.leave_behind,
    ),
)
