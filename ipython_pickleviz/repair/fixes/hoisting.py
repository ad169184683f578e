"""Lift a lambda or a local definition to the top of its cell or file. What it captured becomes arguments."""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Iterable

from ipython_pickleviz.repair.edits import ops, parameters
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes import captures
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax import classes, scopes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    enclosing,
    expression,
    find,
    indent,
    inside,
    parent,
    segment,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    Function,
    callee,
    free_names,
    last_word,
    names_in,
    owner_of,
)
from ipython_pickleviz.repair.wording import lambda_name

_FACTORIES = {"0": "int", "0.0": "float", "[]": "list", "{}": "dict", "''": "str", "False": "bool", "()": "tuple"}


class Hoister:
    """Adds to one change the edits for a definition and for the local ones that it uses."""

    def __init__(self, request: Request, change: Change) -> None:
        self.request, self.program, self.change = request, request.program, change
        self._done: dict[ast.AST, bool] = {}
        """For each node, whether it is now a global of the same name."""

    def lambda_(self, node: ast.Lambda) -> None:
        """Turn a lambda into a named function."""
        if node in self._done:
            return
        self._done[node] = False
        if factory := self._factory(node):
            self.change.edits.append(ops.Replace(node, factory))
            return
        statement = statement_of(node)
        imports, values = self._captured(node)
        swaps: dict[ast.AST, str] = {}
        given = self._narrowed(node, values, swaps)
        signature, keywords = _signature(node)
        named = isinstance(statement, ast.Assign) and statement.value is node and len(statement.targets) == 1
        target = statement.targets[0] if isinstance(statement, ast.Assign) and named else None
        in_place = isinstance(target, ast.Name) and statement is top_statement(node) and not given and not keywords
        name = last_word(target) if target and in_place else self._name(lambda_name(node), node)
        body = "\n".join([*imports, f"return {expression(node.body, swaps)}"])
        text = f"def {name}({', '.join(filter(None, [*given, signature]))}):\n{indent(body)}"
        if (given or keywords) and captures.reads_names(self.program):
            raise CannotFixError("the code reads a function's `__name__`, which a `partial` does not have")
        if in_place:
            self.change.edits.append(ops.Replace(statement, text))
            self.change.carried += self.change.edits[-1:]
        else:
            self.change.edits.append(ops.Insert(top_statement(node), text))
            self.change.edits.append(
                ops.Replace(node, self.change.partial(self.program, name, [*given.values(), *keywords], node))
            )
            subject = self.request.expression(self.request.index)
            is_blamed = self.program.lambdas(self.request.definition) == [node]
            if is_blamed and subject and not (given or keywords) and self.request.is_kept(node):
                spelled = self.request.live_name(name, node)
                self.change.live.append(f"_objects.replace({subject}, {spelled})")
                self.change.carried += self.change.edits[-1:]
        self.change.export(name, node)

    def definition(self, node: Definition) -> bool:
        """Move a local function or class, and return whether it keeps its name."""
        if node in self._done:
            return self._done[node]
        self._done[node] = False
        if isinstance(node, Function) and classes.decorators(node) - {"wraps", "no_grad", "inference_mode"}:
            raise CannotFixError(f"`{node.name}` is decorated where it is defined, so it cannot be moved")
        reads = (parent(use) for use in self.program.uses(node.name, node))
        stores = [item.attr for item in reads if isinstance(item, ast.Attribute) and isinstance(item.ctx, ast.Store)]
        if isinstance(node, Function) and (own := [name for name in stores if not name.startswith("__")]):
            raise CannotFixError(f"`{node.name}.{own[0]}` would not be sent with a function; make it a callable class")
        wraps = "wraps" in classes.decorators(node)
        late = captures.settles_at(self.program, node)
        imports, values = self._captured(node, settled=late is not None)
        keywords = _captured_defaults(node) if isinstance(node, Function) else {}
        same_name = self._is_free(node) and (isinstance(node, ast.ClassDef) or not (values or keywords))
        name = node.name if same_name else self.program.fresh(f"_{node.name}", node, node)
        moved = copy_of(node, decorated=not wraps)
        inner = Change("", edits=[ops.Rename(moved, name)])
        stand_in = name
        if isinstance(moved, ast.ClassDef) and values:
            parameters.take_values(self.program, inner, moved, values)
            parameters.give_values(self.program, self.change, node, values)
            imports += [edit.text for edit in inner.edits if isinstance(edit, ops.Import)]
            inner.edits = [edit for edit in inner.edits if not isinstance(edit, ops.Import)]
        elif isinstance(moved, Function) and isinstance(node, Function):
            swaps: dict[ast.AST, str] = {}
            given = self._narrowed(node, values, swaps)
            twins = zip(find(node, ast.Attribute), find(moved, ast.Attribute), strict=False)
            inner.edits += [ops.Replace(twin, swaps[original]) for original, twin in twins if original in swaps]
            inner.edits += [ops.AddParameter(moved, value, leading=True) for value in reversed(given)]
            inner.edits += [ops.Replace(scopes.defaults(moved)[key], "None") for key in keywords]
            stand_in = self.change.partial(
                self.program, name, [*given.values(), *(f"{key}={value}" for key, value in keywords.items())], node
            )
        if not same_name:
            inner.edits += [ops.Replace(use, stand_in) for use in free_names(moved) if use.id == node.name]
        if wraps:
            self.change.notes.append(f"`{node.name}` no longer takes the name and docstring of what it wraps.")
        self.change.edits += [ops.Import(document_of(node).tree, line) for line in imports]
        self.change.edits.append(ops.Insert(top_statement(node), text_of(moved, inner.edits)))
        line = "" if same_name else f"{node.name} = {stand_in}"
        if stand_in != name and captures.reads_names(self.program):
            line = self._named(node, stand_in)
        elif name != node.name and captures.reads_names(self.program):
            self.change.notes.append(f"Its `__name__` becomes `{name}`.")
        self.change.edits.append(ops.Replace(node, "" if late else line, takes_comments=True))
        if late and line:
            self.change.edits.append(ops.Insert(late, line, after=True))
        self.change.export(name, node)
        self._done[node] = same_name
        return same_name

    def _named(self, node: Definition, partial: str) -> str:
        """Return the statements that bind a function's values and keep its ``__name__``."""
        base, _, arguments = partial.partition("(")
        name = self.program.fresh("NamedPartial", (document_of(node).key, "named"), node)
        text = f'class {name}({base}):\n    """Unlike a plain one, it keeps its `__name__` on the way to a worker."""'
        self.change.edits.append(ops.Insert(top_statement(node), text))
        self.change.export(name, node)
        return f'{node.name} = {name}({arguments}\n{node.name}.__name__ = "{node.name}"'

    def _name(self, wish: str, node: ast.AST) -> str:
        return self.program.fresh(f"_{wish}" if document_of(node).kind == "file" else wish, node, node, only_here=True)

    def _is_free(self, node: Definition) -> bool:
        """Whether the definition can have its own name as a global."""
        tree = document_of(node).tree
        documents = self.program.namespace(document_of(node))
        namesakes = [
            item for one in documents for item in one.nodes if isinstance(item, Definition) and item.name == node.name
        ]
        local = self.program.bindings(node.name, node)
        taken = self.program.bindings(node.name, tree) or self.program.uses(node.name, tree)
        return len(namesakes) == len(local) == 1 and not taken and not hasattr(builtins, node.name)

    def _factory(self, node: ast.expr) -> str:
        """Return a picklable equal of a lambda that only makes a default value."""
        if not isinstance(node, ast.Lambda):
            return segment(node) if self.program.dotted(node) else ""
        body = node.body
        if ast.unparse(node.args):
            return ""
        if simple := _FACTORIES.get(ast.unparse(body)):
            return "" if self.program.bindings(simple, node) else simple
        number = body.operand if isinstance(body, ast.UnaryOp) else body
        if isinstance(number, ast.Constant) and type(number.value) in (int, float, str, bool):
            return self.change.partial(self.program, type(number.value).__name__, [segment(body)], node)
        if isinstance(body, ast.Call) and not body.keywords and self.program.dotted(body.func) and len(body.args) < 2:
            inner = [self._factory(item) for item in body.args]
            is_plain = not inner or (callee(body) == "defaultdict" and all(inner))
            if is_plain and not callee(body).startswith("rand"):
                return self.change.partial(self.program, segment(body.func), inner, node)
        return ""

    def _captured(self, node: Definition | ast.Lambda, *, settled: bool = False) -> tuple[list[str], list[str]]:
        """Return the local imports that it uses, and the variables that must be passed to it."""
        self._check_movable(node)
        imports: list[str] = []
        values: list[str] = []
        outside = [] if isinstance(node, ast.ClassDef) else [*scopes.defaults(node).values()]
        outside += [item for item in getattr(node, "decorator_list", ()) if callee(item) == "wraps"]
        for use in free_names(node):
            binding = self.program.binding(use.id, use)
            if binding is None or binding is node or use.id in values or any(inside(use, item) for item in outside):
                continue
            if owner_of(use.id, use) is None:
                if scopes.value_of(binding) is node:  # it calls itself
                    continue
                if not isinstance(node, ast.Lambda) or not captures.is_run_time_global(self.request, use, binding):
                    continue
                if self.request.needs_module and captures.changes_meanwhile(self.request, use, node):
                    continue  # workers must get its last value, and not the one that it has here
            elif isinstance(binding, ast.alias):
                imports.append(segment(statement_of(binding)))
                continue
            elif isinstance(binding, Definition) and self.definition(binding):
                continue
            if not settled:
                captures.check_snapshot(self.request, self.change, use, node)
            self._reach(use)
            values.append(use.id)
        return list(dict.fromkeys(imports)), values

    def _check_movable(self, node: Definition | ast.Lambda) -> None:
        if any(
            not inside(owner_of(name, item) or node, node) for item in find(node, ast.Nonlocal) for name in item.names
        ):
            raise CannotFixError("it assigns to a variable of the function around it, which workers would not share")
        if not isinstance(node, ast.ClassDef) and enclosing(node, ast.ClassDef):
            private = any(item.attr[:2] == "__" != item.attr[-2:] for item in find(node, ast.Attribute))
            if private or any(use.id == "super" for use in free_names(node)):
                raise CannotFixError("it uses `super()` or a private name, which work only inside the class")

    def _reach(self, use: ast.expr) -> None:
        """A captured value now crosses, so the lambdas and the notebook's classes behind it must be importable too."""
        for source in self.request.tracer.follow([use]):
            if isinstance(source, ast.Lambda) and not inside(use, source):
                self.lambda_(source)
            target = self.program.resolve(source.func if isinstance(source, ast.Call) else source)
            wanted = isinstance(target, ast.ClassDef if isinstance(source, ast.Call) else Definition)
            if wanted and isinstance(target, Definition) and isinstance(scopes.home(target), ast.Module):
                self.change.export(target.name, target)

    def _narrowed(
        self, node: Function | ast.Lambda, values: Iterable[str], swaps: dict[ast.AST, str]
    ) -> dict[str, str]:
        """Return each new parameter with its argument. Of an instance that need not cross, pass only attributes."""
        given = {value: value for value in values}
        uses = [use for use in free_names(node) if classes.is_self(use) and use.id in given]
        owner = enclosing(node, ast.ClassDef)
        if not uses or owner is None:
            return given
        if any(owner in self.request.tracer.lineage(index) for index in range(self.request.index)):
            return given  # the instance crosses in any case
        reads = [above for use in uses if isinstance(above := parent(use), ast.Attribute)]
        only_reads = len(reads) == len(uses) and all(isinstance(item.ctx, ast.Load) for item in reads)
        is_plain = only_reads and not getattr(node, "decorator_list", None)
        if not is_plain or not all(captures.is_settled(self.request, owner, item.attr, node) for item in reads):
            note = f"It uses `self` for more than fixed values, so the whole `{owner.name}` is sent too."
            self.change.notes.append(note)
            self.change.export(getattr(top_statement(owner), "name", owner.name), owner)
            return given
        del given[uses[0].id]
        taken = names_in(node)
        for read in reads:
            swaps[read] = unused(read.attr, taken)
            given[swaps[read]] = segment(read)
            self._reach(read)
        return given


def _captured_defaults(function: Function) -> dict[str, str]:
    given = scopes.defaults(function).items()
    return {name: expression(value) for name, value in given if free_names(value) != scopes.global_names(value)}


def _signature(node: ast.Lambda) -> tuple[str, list[str]]:
    """Return a lambda's parameters, and as keywords the defaults that must be computed where it stood."""
    given = scopes.defaults(node)
    if all(isinstance(value, ast.Constant) for value in given.values()):
        return ast.unparse(node.args), []
    arguments = copy.copy(node.args)
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    return ast.unparse(arguments), [f"{name}={expression(value)}" for name, value in given.items()]
