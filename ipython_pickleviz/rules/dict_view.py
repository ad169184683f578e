"""A live view of a dict."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import iterators, library
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, pickler_of, raised_in_dump, short_type


def _recognise(culprit: Culprit) -> int | None:
    is_view = culprit.chain[-1].is_a("dict_keys", "dict_values", "dict_items", "mappingproxy")
    return last_if(culprit, raised_in_dump(culprit) and is_view)


def _message(problem: Problem) -> str:
    return f"A {short_type(problem.blamed)} is a live view of a dict, and {pickler_of(problem)} does not accept views."


RULE = Rule(
    id="dict-view",
    title="A view of a dict",
    headline=PICKLING_FAILS,
    explanation=(
        "`keys()`, `values()` and `items()` return live views of a dict, not lists, and a class's `__dict__` is a "
        "`mappingproxy`. pickle accepts none of them."
    ),
    symptoms=(
        "TypeError: cannot pickle 'dict_keys' object",
        "cannot pickle 'dict_values' object",
        "cannot pickle 'odict_items' object",
        "cannot pickle 'mappingproxy' object",
    ),
    advice="Wrap it in `list(...)`, or a `mappingproxy` in `dict(...)`, where it is stored.",
    recognise=_recognise,
    message=_message,
    fixes=(iterators.list_view, library.register_reducer),
)
