"""Work out all that must go with some definitions when they leave the notebook or the ``__main__`` guard."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects, settings
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    Document,
    block_of,
    enclosing,
    find,
    inside,
    is_guarded,
    parent,
    segment,
    statement_of,
    statements_differ,
    top_statement,
)
from ipython_pickleviz.repair.syntax.magics import PLACEHOLDER
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    callee,
    function_of,
    global_names,
    home,
    root_name,
    value_of,
)

_INITIALIZERS = ("initializer", "worker_init_fn")


@dataclass
class Closure:
    """What moves, and what is still in the way."""

    program: Program
    main: Document
    leaves: bool
    """True if it moves into a module. Otherwise it stays in its script, whose top a worker runs too."""
    wanted: list[str] = field(default_factory=list)
    moved: list[ast.stmt] = field(default_factory=list)
    imports: list[ast.alias] = field(default_factory=list)
    copied: list[ast.stmt] = field(default_factory=list)
    """Settings of libraries, and blocks such as ``try: import x``, which both places need."""
    lacking: dict[ast.stmt, list[str]] = field(default_factory=dict)
    """For each statement, the variables that it uses and that exist only once the program has run."""
    left_behind: dict[str, None] = field(default_factory=dict)
    """Calls in cells that seem to set up a library which the moved code uses, and that may not be safe to repeat."""
    displays: bool = False
    _seen: set[str] = field(default_factory=set)

    def add(self, names: Iterable[str]) -> None:
        """Take in these globals, and all that they need."""
        self.wanted += names
        for name in self.wanted:
            if not self._need(name):
                self._move_making(name)
        if self.main.kind == "cell":
            self._copy_settings()

    def _move_making(self, name: str) -> None:
        """Move the assignment of a class or a function that a call makes, as in ``Row = make_row_class()``."""
        program = self.program
        bindings = program.bindings(name, self.main.tree)
        if not bindings:
            raise CannotFixError(f"no cell shows where `{name}` comes from")
        statement = statement_of(bindings[-1])
        value = value_of(bindings[-1])
        if value is None or statements_differ(bindings):
            raise CannotFixError(f"`{name}` is not made by one assignment, which could be moved")
        given = [*value.args, *(item.value for item in value.keywords)] if isinstance(value, ast.Call) else [value]
        computed = not all(effects.is_pure(program, item) for item in given)
        acts = effects.side_effects(program, statement) or effects.starts_workers(program, statement)
        if computed or acts or effects.is_random(program, statement):
            raise CannotFixError(f"a worker could not make `{name}` again with the same result")
        self._seen.add(name)
        self._move(self._with_condition(statement, name))
        self._attach(name, bindings[-1])

    def _copy_settings(self) -> None:
        """A new worker would not see ``ImageFile.LOAD_TRUNCATED_IMAGES = True`` in a cell."""
        packages = {self.program.imported(node).partition(".")[0] for node in self.imports} - {""}
        for statement in (item for cell in self.program.cells for item in cell.tree.body):
            if settings.library_set_by(self.program, statement) in packages:
                self._copy(statement)
            else:
                calls = settings.unknown_setters(self.program, statement)
                self.left_behind |= dict.fromkeys(call for call in calls if call.partition(".")[0] in packages)

    def _need(self, name: str) -> bool:
        """Take in an import, a definition or a constant. Return False for a value that the program computes."""
        if name in self._seen:
            return True
        program, at = self.program, self.main.tree
        bindings = program.bindings(name, at)
        if not self.leaves and not any(map(is_guarded, bindings)):
            self._seen.add(name)
            if bindings and isinstance(bindings[-1], Definition):
                self._scan(bindings[-1])
            return True
        if not bindings:
            return self._need_unbound(name)
        block = top_statement(bindings[-1])
        if name not in self.wanted and _chooses_imports(block) and all(inside(node, block) for node in bindings):
            self._seen.add(name)
            self._copy(block)
            return True
        if not effects.is_static(program, name, at):
            return False
        self._seen.add(name)
        if isinstance(bindings[-1], ast.alias):
            self._import(bindings)
        else:
            rivals = any(top_statement(node) is top_statement(bindings[-1]) for node in bindings[:-1])
            statement = statement_of(bindings[-1])
            self._move(self._with_condition(statement, name) if rivals else statement)
            self._attach(name, bindings[-1])
        return True

    def _need_unbound(self, name: str) -> bool:
        stars = self.program.bindings("*", self.main.tree)
        if name == "display":
            self.displays = True
        elif name == "get_ipython" or PLACEHOLDER.match(name):
            raise CannotFixError("it uses a magic, which works only in a cell")
        elif name in self.program.workspace.names and not name.startswith("__"):
            self.imports += [node for node in stars if isinstance(node, ast.alias) and node not in self.imports]
            return bool(stars)
        elif self.main.kind == "script":
            self.imports += [
                node for node in stars if isinstance(node, ast.alias) and (self.leaves or is_guarded(node))
            ]
        return True

    def _import(self, bindings: list[ast.AST]) -> None:
        latest = bindings[-1]
        if _chooses_imports(block := top_statement(latest)):
            self._copy(block)
            return
        meaning = self.program.imported(latest)
        self.imports += [
            node for node in bindings if isinstance(node, ast.alias) and self.program.imported(node) == meaning
        ]

    def _copy(self, block: ast.stmt) -> None:
        if block not in self.copied:
            self.copied.append(block)
            self._scan(block)

    def _move(self, statement: ast.stmt) -> None:
        if statement in self.moved:
            return
        if function_of(statement) or enclosing(statement, ast.For, ast.While):
            raise CannotFixError("it is defined inside a loop or a function")
        if PLACEHOLDER.search(segment(statement)):
            raise CannotFixError("it uses a magic, which works only in a cell")
        if isinstance(statement, Definition):
            self._check_defaults(statement)
        self.moved.append(statement)
        self._scan(statement)

    def _check_defaults(self, definition: Definition) -> None:
        """A module gets a global's last value, which is not what a default or a base class took earlier."""
        for use in global_names(definition):
            then, now = self.program.binding(use.id, use), self.program.bindings(use.id, use)[-1:]
            replaced = isinstance(then, ast.Name) and statements_differ([then, *now])
            if replaced and function_of(use) is None and use.id != definition.name:
                raise CannotFixError(
                    f"`{definition.name}` holds an earlier value of `{use.id}` than a module would get"
                )

    def _scan(self, statement: ast.stmt) -> None:
        declared = [name for node in find(statement, ast.Global) for name in node.names]
        uses = global_names(statement)
        read_at_once = {use.id for use in uses if not function_of(use)}
        for name in dict.fromkeys([*(use.id for use in uses), *declared]):
            if name in self._initialized and name not in read_at_once:
                continue
            if name not in self.wanted and not self._need(name):
                self.lacking.setdefault(statement, []).append(name)

    @cached_property
    def _initialized(self) -> set[str]:
        """The globals that an initializer sets in each worker. The script's functions can go on reading those."""
        if self.leaves:
            return set()
        hooks = (node.value for node in self.program.nodes(ast.keyword) if node.arg in _INITIALIZERS)
        sources = filter(None, (self.program.resolve(name) for hook in hooks for name in find(hook, ast.Name)))
        return {name for source in sources for node in find(source, ast.Global) for name in node.names}

    def _attach(self, name: str, binding: ast.AST) -> None:
        """Move the statements that complete a definition: ``Row.__qualname__ = ...``, ``@process.register``."""
        for use in self.program.uses(name, self.main.tree):
            statement = statement_of(use)
            if function_of(use) or self.program.order(use) < self.program.order(binding):
                continue
            stored = isinstance(statement, ast.Assign) and any(
                isinstance(node.ctx, ast.Store) and root_name(node) is use for node in find(statement, ast.Attribute)
            )
            if stored and isinstance(statement, ast.Assign) and not effects.is_pure(self.program, statement.value):
                raise CannotFixError(f"the notebook changes `{name}` after defining it, which workers would not see")
            if stored and enclosing(statement, ast.For, ast.While):
                raise CannotFixError(
                    f"a loop changes `{name}`, which workers would not see; pass the value as an argument"
                )
            if stored:
                self._check_unused_so_far(statement, name)
            if stored or _extends(statement, use):
                self._move(self._with_condition(statement, name))

    def _check_unused_so_far(self, change: ast.AST, name: str) -> None:
        """A module holds one value, and cannot serve workers that start before a change as well as after it."""
        statement = top_statement(change)
        block = block_of(statement)
        if any(effects.starts_workers(self.program, item) for item in block[: block.index(statement)]):
            raise CannotFixError(f"`{name}` changes while the workers are in use; pass its value as an argument")

    def _with_condition(self, statement: ast.stmt, name: str) -> ast.stmt:
        """Return a statement together with the ``if`` or ``try`` that decides whether it runs."""
        block = top_statement(statement)
        if block is statement or function_of(statement) or enclosing(statement, ast.For, ast.While):
            return statement
        for node in (item for item in find(block, ast.stmt) if isinstance(home(item), ast.Module)):
            value = node.value if isinstance(node, (ast.Assign, ast.AnnAssign)) else getattr(node, "test", None)
            prints = isinstance(node, ast.Expr) and callee(node.value) == "print"
            plain = prints or isinstance(node, (Definition, ast.Import, ast.ImportFrom, ast.Try, ast.Pass))
            if not (plain if value is None else effects.is_pure(self.program, value)):
                raise CannotFixError(f"`{name}` is set under a condition that a module could not repeat")
        return block


def _extends(statement: ast.stmt, use: ast.Name) -> bool:
    """Whether it adds to what ``use`` names: ``@use.register``, ``@add_to_class(use)``, ``@patch``, ``setattr``."""
    if isinstance(statement, ast.Expr):
        return isinstance(call := statement.value, ast.Call) and callee(call) == "setattr" and call.args[:1] == [use]
    if not isinstance(statement, Definition):
        return False
    above = parent(use)
    if isinstance(above, ast.arg):
        return "patch" in classes.decorators(statement)
    given = isinstance(above, ast.Call) and above in statement.decorator_list and above.args[:1] == [use]
    return given or getattr(above, "attr", "") == "register"


def _chooses_imports(block: ast.stmt) -> bool:
    """Whether it is an ``if`` or ``try`` that only imports. A ``try`` may set flags and fallback functions too."""
    if not isinstance(block, (ast.If, ast.Try)):
        return False

    def belongs(node: ast.stmt) -> bool:
        flag = isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        fallback = isinstance(block, ast.Try) and (flag or isinstance(node, ast.FunctionDef))
        return fallback or isinstance(node, (ast.Import, ast.ImportFrom, ast.If, ast.Try, ast.Pass))

    own = [node for node in find(block, ast.stmt) if isinstance(home(node), ast.Module)]
    return all(map(belongs, own)) and any(isinstance(node, (ast.Import, ast.ImportFrom)) for node in own)
