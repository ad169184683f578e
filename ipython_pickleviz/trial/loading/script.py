"""What the source of the running script says of its ``__main__`` guard."""

from __future__ import annotations

import ast
import os
import re
import sys
import tokenize
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.report.facts import Place

_TELLS_WORKERS_APART = r"__name__|current_process|_inheriting"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Unguarded(NamedTuple):
    """The script's line that starts workers, and that each of them runs too."""

    place: Place
    certain: bool


def main_script() -> str:
    """The file that a spawned worker runs again to fill its ``__main__``, by the rules of ``multiprocessing``."""
    spec = reflect.instance_dict(sys.modules["__main__"]).get("__spec__")
    file = origins.module_file("__main__")
    if spec is not None:
        return "" if spec.name.rpartition(".")[2] == "__main__" else file
    return "" if os.path.splitext(os.path.basename(file))[0] == "ipython" else file


def parsed(file: str) -> ast.Module | None:
    try:
        return _parsed(file, os.stat(file).st_mtime_ns)
    except (OSError, SyntaxError, ValueError):
        return None


@lru_cache(maxsize=64)
def _parsed(file: str, _changed: int) -> ast.Module:
    with tokenize.open(file) as source:
        return ast.parse(source.read())


def has_guard(script: str) -> bool:
    tree = parsed(script)
    return tree is not None and any(_is_guard(node, tree) for node in ast.walk(tree))


def unguarded(stack: Sequence[Place]) -> Unguarded | None:
    """Find the unguarded top-level line of the script that leads to these frames, which are innermost first."""
    script = main_script()
    own = [place for place in stack if place.file == script]
    tree = parsed(script) if own else None
    if tree is None or any(isinstance(node, _FUNCTIONS) for node in _enclosing(tree, own[-1].line)):
        return None  # This is another thread, or the stack is too deep to see where it starts.
    conditions: list[ast.AST] = []
    for place in stack[: stack.index(own[-1]) + 1]:  # Leave out the frames of whatever launched the script.
        source = parsed(place.file)
        if source is not None and any(_is_guard(node, source) for node in _controlling(source, place.line)):
            return None
        conditions += _controlling(source, place.line) if source else ()
    tests = " ".join(ast.unparse(node.test) for node in conditions if isinstance(node, ast.If))
    handled = any(isinstance(node, ast.Try) and node.handlers for node in conditions)
    return Unguarded(own[-1], certain=not handled and not re.search(r"environ|getenv|exists|\bpid", tests))


def _enclosing(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The statements that hold a line, from the outside in."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler) and child.lineno <= line <= (child.end_lineno or 0):
            yield child
            yield from _enclosing(child, line)


def _controlling(tree: ast.Module, line: int) -> Iterator[ast.AST]:
    """Yield the statements around a line, and each earlier ``if`` that may return, raise or exit before it."""
    for holder in (tree, *_enclosing(tree, line)):
        yield holder
        for statement in getattr(holder, "body", ()):
            is_earlier_if = isinstance(statement, ast.If) and (statement.end_lineno or 0) < line
            if is_earlier_if and re.match(r"return|raise|.*exit\(", ast.unparse(statement.body[-1])):
                yield statement


def _is_guard(node: ast.AST, tree: ast.Module) -> bool:
    """Whether this is an ``if`` that tests which process it runs in, directly or through a variable or function."""
    if not isinstance(node, ast.If):
        return False
    names = {name.id for name in ast.walk(node.test) if isinstance(name, ast.Name)}
    sources = (item for item in tree.body if not isinstance(item, ast.If) and names & set(_bound_names(item)))
    texts = [
        ast.unparse(node.test),
        *(ast.unparse(item) for item in sources if "__main__" in ast.unparse(item) or "_process" in ast.unparse(item)),
    ]
    return any(re.search(_TELLS_WORKERS_APART, text) for text in texts)


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        yield node.name
    elif isinstance(node, ast.alias):
        yield (node.asname or node.name).partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
        yield from (name for child in node.orelse for name in _bound_names(child))
    elif not isinstance(node, ast.comprehension):
        yield from (name for child in ast.iter_child_nodes(node) for name in _bound_names(child))


def guarded_names(tree: ast.Module) -> set[str]:
    """The globals that are bound under the guard, and nowhere else at the top."""
    guards = (node for node in ast.walk(tree) if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test))
    return {name for guard in guards for child in guard.body for name in _bound_names(child)} - set(_bound_names(tree))


def is_set_by_function(file: str, name: str) -> bool:
    """Whether a global is bound only through a ``global`` statement, in a function that an import does not call."""
    if (tree := parsed(file)) is None or name in _bound_names(tree):
        return False
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    setters = {
        function.name
        for function in functions
        if any(isinstance(node, ast.Global) and name in node.names for node in ast.walk(function))
    }
    return bool(setters) and setters.isdisjoint(_read_on_import(tree, tree))


def is_left_alone_on_import(file: str, name: str) -> bool:
    """Whether importing a script uses neither a global nor any of its functions and classes, which might change it."""
    if (tree := parsed(file)) is None:
        return False
    definitions = (item.name for item in tree.body if isinstance(item, (ast.FunctionDef, ast.ClassDef)))
    return {name, *definitions}.isdisjoint(_read_on_import(tree, tree))


def _read_on_import(node: ast.AST, tree: ast.Module) -> Iterator[str]:
    """Yield the names that are read outside of functions and the guard, where decorators count as outside."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, _FUNCTIONS):
        for decorator in getattr(node, "decorator_list", ()):
            yield from _read_on_import(decorator, tree)
    elif not _is_guard(node, tree):
        for child in ast.iter_child_nodes(node):
            yield from _read_on_import(child, tree)
