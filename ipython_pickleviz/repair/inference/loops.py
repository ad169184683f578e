"""The part of a loop that fills one list or dict, and whether it would go over the same things again."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence

from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.trace import Tracer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import ancestors, block_of, find, inside, parent, segment, statement_of
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import callee, free_names

_LISTINGS = {"glob", "iglob", "rglob", "listdir", "iterdir", "scandir", "walk"}
_USED_UP = {"iglob", "rglob", "iterdir", "scandir", "walk", "iter", "map", "filter", "zip", "enumerate", "reversed"}
_LEFT_OUT = "__left_out__"
_EMPTY_ELSE = re.compile(r"\n[ \t]*else:\n[ \t]*pass$", re.MULTILINE)


class Slice:
    """The statements of a loop that lead up to those which fill a container, and the blocks around them."""

    def __init__(self, program: Program, loop: ast.stmt, fills: Sequence[ast.stmt], container: str) -> None:
        self._program, self._loop, self._container = program, loop, container
        self._kept: set[ast.stmt] = set()
        exits: list[ast.stmt] = find(loop, ast.Continue, ast.Break, ast.Return)
        waiting = [*fills, *exits]
        while waiting:
            statement = waiting.pop()
            if statement not in self._kept:
                self._kept.add(statement)
                waiting += self._needed_by(statement)
        if not self._stands_alone():
            raise CannotFixError(f"the loop that fills `{container}` does more, and a worker cannot repeat only that")

    @property
    def nodes(self) -> list[ast.AST]:
        """The source that is repeated."""
        return [part for statement in find(self._loop, ast.stmt) if statement in self._kept for part in _own(statement)]

    def text(self, swaps: Mapping[ast.AST, str]) -> str:
        """Return the loop without the statements that are not needed."""
        left_out: dict[ast.AST, str] = {}
        for statement in find(self._loop, ast.stmt):
            if statement not in self._kept:
                empties_block = self._kept.isdisjoint(block_of(statement)) and not _is_elif(statement)
                left_out[statement] = "pass" if empties_block and statement is block_of(statement)[0] else _LEFT_OUT
        lines = segment(self._loop, {**swaps, **left_out}).split("\n")
        kept = (line for line in lines if line.partition("#")[0].strip() != _LEFT_OUT)
        return _EMPTY_ELSE.sub("", "\n".join(kept).replace(_LEFT_OUT, "pass"))

    def _needed_by(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        """Yield the blocks around a statement, and all in the loop that binds or changes a variable which it reads."""
        yield from (node for node in ancestors(statement) if isinstance(node, ast.stmt) and inside(node, self._loop))
        if isinstance(statement, ast.Try):  # whatever raises in it decides what is added
            yield from statement.body
        reads = {use.id for part in _own(statement) for use in free_names(part) if not classes.is_self(use)}
        for node in find(self._loop, ast.Name):
            if node.id in reads and (isinstance(node.ctx, ast.Store) or effects.changes(node)):
                yield statement_of(node)

    def _stands_alone(self) -> bool:
        """Whether it can run after the constructor has ended, and then changes nothing but the container."""
        attributes = [node for node in classes.own_attributes(self._loop) if ast.unparse(node) != self._container]
        changed = {node.attr for node in attributes if _is_changed(node)}
        for part in self.nodes:
            if isinstance(part, (ast.Return, ast.AugAssign)):
                return False
            if any(node.attr in changed for node in classes.own_attributes(part)):
                return False
            called = filter(None, map(self._program.called, effects.calls_in(self._program, part)))
            methods = (function for function in called if function.name not in classes.CONSTRUCTORS)
            if any(_is_changed(node) for method in methods for node in classes.own_attributes(method)):
                return False
            if any(map(self._carries_over, free_names(part))):
                return False
        return True

    def _carries_over(self, use: ast.Name) -> bool:
        """Whether it reads a variable from before the loop that the loop changes."""
        binding = self._program.binding(use.id, use)
        if binding is None or inside(binding, self._loop) or classes.is_self(use) or use.id == self._container:
            return False
        if isinstance(binding, ast.alias):
            return False
        namesakes = (node for node in find(self._loop, ast.Name) if node.id == use.id)
        return any(map(_is_changed, namesakes))


def _is_elif(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and segment(statement).startswith("elif")


def _is_changed(node: ast.Name | ast.Attribute) -> bool:
    return not isinstance(node.ctx, ast.Load) or effects.changes(node)


def _own(statement: ast.stmt) -> list[ast.AST]:
    """Return a simple statement, or the expressions in the head of one that has blocks."""
    if not hasattr(statement, "body"):
        return [statement]
    return [node for node in find(statement, ast.expr) if _is_in_head(node, statement)]


def _is_in_head(node: ast.expr, statement: ast.stmt) -> bool:
    return statement_of(node) is statement and not isinstance(parent(node), (ast.expr, ast.keyword, ast.comprehension))


def sources(steps: Sequence[ast.AST]) -> list[ast.expr]:
    """Return what each of these steps goes over, if it is a loop or a comprehension."""
    comprehensions = [step for step in steps if isinstance(step, (ast.ListComp, ast.DictComp))]
    return [step.iter for step in steps if isinstance(step, ast.For)] + [it.generators[0].iter for it in comprehensions]


def may_differ(tracer: Tracer, source: ast.expr, *, listings: bool) -> bool:
    """Whether going over it again in a worker may give other things. ``listings`` counts a folder's files as such."""
    calls = effects.calls_in(tracer.program, source)
    if listings and _LISTINGS.intersection(map(callee, calls)):
        return True
    variables = [node for node in find(source, ast.Name, ast.Attribute) if not classes.is_self(node)]
    values = tracer.follow(variables)
    if callee(source) != "sorted" and any(_is_set(node) for node in [source, *calls, *values]):
        return True
    data = (node for node in values if not tracer.program.dotted(node))
    return any(_is_used_up(tracer.program, node) or effects.later_changes(tracer.program, node) for node in data)


def _is_set(node: ast.expr) -> bool:
    """Each new process puts a set of strings into another order."""
    return isinstance(node, (ast.Set, ast.SetComp)) or callee(node) in ("set", "frozenset")


def _is_used_up(program: Program, node: ast.expr) -> bool:
    is_glob_of_path = isinstance(node, ast.Call) and callee(node) == "glob" and program.dotted(node.func) != "glob.glob"
    return isinstance(node, ast.GeneratorExp) or callee(node) in _USED_UP or is_glob_of_path
