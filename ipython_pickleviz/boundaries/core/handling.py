"""Whether the program may be counting on the library's own error for a call, as one that falls back to a loop does.

Such a call is not stopped. A wrong guess costs little: if the error ends the program after all, the report explains it.
"""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
from typing import NamedTuple

from ipython_pickleviz.boundaries.core.naming import user_stack
from ipython_pickleviz.report.facts import Trial

_ASKS_FOR_THE_ERROR = {"exception", "successful", "error_callback", "return_exceptions"}
"""The ways to get a task's error with no ``except``."""


class _Handler(NamedTuple):
    lines: range
    """Those whose errors it gets."""
    classes: set[str]


def may_be_handled(trial: Trial, *, has_target: bool) -> bool:
    """For the call that is being made now. False if the library would hang, or might not fail here at all."""
    does, failing = trial.site.does, [it for it in trial.outcome.culprits if trial.is_error(it)]
    errors = [_builtin(it.error.partition(":")[0]) or Exception for it in failing if it.stage in ("dump", "hash")]
    if has_target and not does.pickles_in_thread:  # A pool pickles its tasks under every start method.
        return False
    if does.pickles_in_thread and len(errors) < len(failing):
        if has_target or does.pool_starts != "at first task":  # A `Pool` waits for ever for a task that does not load.
            return False
        errors.append(RuntimeError)  # An executor raises BrokenProcessPool.
    # A task's error is raised wherever the program asks for the result, so any handler in the file may get it.
    return any(
        _may_catch(name, error)
        for place in user_stack()
        for handler in _handlers_in("".join(linecache.getlines(place.file)))
        if does.pool_starts or place.line in handler.lines
        for name in handler.classes
        for error in errors
    )


def _may_catch(name: str, error: type) -> bool:
    if (cls := _builtin(name)) is not None:
        return issubclass(error, cls)
    return name != "PickleCheckError"


def _builtin(name: str) -> type | None:
    found = getattr(builtins, name, None)
    return found if isinstance(found, type) else None


@functools.lru_cache(32)
def _handlers_in(source: str) -> list[_Handler]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []
    handlers = []
    for node in nodes:
        if isinstance(node, ast.Try):
            handlers += [_Handler(_lines_of(node.body), _classes_in(clause.type)) for clause in node.handlers]
        elif isinstance(node, ast.With):
            calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
            suppressed = [cls for call in calls if _name_of(call.func) == "suppress" for cls in call.args]
            handlers += [_Handler(_lines_of(node.body), _classes_in(cls)) for cls in suppressed]
        elif isinstance(node, ast.Attribute | ast.keyword) and _name_of(node) in _ASKS_FOR_THE_ERROR:
            handlers.append(_Handler(range(0), {"Exception"}))
    return handlers


def _lines_of(body: list[ast.stmt]) -> range:
    return range(body[0].lineno, (body[-1].end_lineno or 0) + 1)


def _classes_in(caught: ast.expr | None) -> set[str]:
    if caught is None:
        return {"BaseException"}
    return {_name_of(each) for each in (caught.elts if isinstance(caught, ast.Tuple) else [caught])}


def _name_of(node: ast.AST) -> str:
    """The last part of a dotted name, or the name of a keyword argument."""
    if isinstance(node, ast.keyword):
        return node.arg or ""
    return ast.unparse(node).rpartition(".")[2]
