"""Find the expressions that made the objects of a chain, by following values back through the source."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import cached_property

from ipython_pickleviz.repair.inference.effects import mutations
from ipython_pickleviz.repair.inference.flow import Flow, parts
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import Document, enclosing, end, find, parent, statement_of, top_statement
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    arguments_of,
    callee,
    defaults,
    global_names,
    keyword,
    last_word,
    results,
    value_of,
)
from ipython_pickleviz.report.facts import Culprit, Definition, Origin, Place, Site, Step, Thing

_FIRST = {"dataset", "generator", "function", "func", "fn", "transform", "obj", "object"}


class Tracer:
    """Follows one chain. A trail lists expressions from the nearest to the one that made the object."""

    def __init__(self, program: Program, site: Site, culprit: Culprit) -> None:
        self.program, self.site, self.culprit, self.chain = program, site, culprit, culprit.chain
        self._trails: dict[int, list[ast.expr]] = {}
        self._flow = Flow(program)
        for place in (*site.stack, *site.built_at):
            program.locate(place)

    @cached_property
    def main(self) -> Document | None:
        """The cell or script in which the objects crossed."""
        cells = self.program.cells
        documents = filter(None, (self.program.locate(place)[0] for place in self.site.stack[::-1]))
        return next((item for item in documents if item.kind == "cell" or not cells), cells[-1] if cells else None)

    @cached_property
    def statement(self) -> ast.stmt | None:
        """The statement of `main` during which the objects crossed."""
        for place in self.site.stack[::-1]:
            document, line = self.program.locate(place)
            if document and document is self.main and line:  # the frame of a cell magic's own call has none
                spanning = [node for node in document.nodes if isinstance(node, ast.stmt) and _spans(node, line)]
                return top_statement(spanning[-1]) if spanning else None
        return None

    @cached_property
    def call(self) -> ast.Call | None:
        """The call that was handed the objects: ``DataLoader(...)``, ``dataset.map(...)`` and the like."""
        does = self.site.does
        calls = [call for place in (*self.site.built_at[:1], *self.site.stack[:1]) for call in self.calls_at(place)]
        if self.site.owner.isidentifier():
            calls += [node for node in self.variable(self.site.owner) if isinstance(node, ast.Call)]
        if does.fetches_items:
            calls += [node for root in self.related for node in find(root, ast.Call)]
        named = [
            call
            for call in calls
            if callee(call) == self.site.callee or (does.fetches_items and "Loader" in callee(call))
        ]
        if does.wrapper:
            named = [call for call in calls if isinstance(call.func, ast.Call) and callee(call.func) == does.wrapper]
        held = {*self.chain[0].variables, self.chain[0].definition.qualname}
        fitting = [call for call in named if any(last_word(item) in held for item in arguments_of(call))]
        return next(iter(fitting or named), None)

    @cached_property
    def related(self) -> list[ast.AST]:
        """The statements and definitions that went into the crossing, as far as the source shows."""
        found: list[ast.AST] = [self.statement or self.main.tree] if self.main else []
        found += [node for index in range(len(self.chain)) for node in self.lineage(index)]
        found = list(dict.fromkeys(found))
        for root in found:
            for name in global_names(root):
                binding = self.program.resolve(name)
                if binding is not None and not isinstance(binding, ast.alias):
                    changed = mutations(self.program, name.id, name) if value_of(binding) else []
                    new = dict.fromkeys(top_statement(node) for node in (binding, *changed))
                    found += [node for node in new if node not in found]
        return found

    def lineage(self, index: int) -> list[ast.ClassDef]:
        """Return the user's classes of which a thing of the chain is an instance."""
        thing = self.chain[index]
        owner = self.program.definition(thing.definition) if thing.kind in ("instance", "class") else None
        return self.program.lineage(owner) if isinstance(owner, ast.ClassDef) else []

    def function(self, index: int) -> Function | ast.Lambda | None:
        """Return the source of a function or method of the chain."""
        thing = self.chain[index]
        if thing.kind not in ("function", "method"):
            return None
        lambdas = self.program.lambdas(thing.definition)
        return lambdas[0] if len(lambdas) == 1 else self.program.function(thing.definition)

    def variable(self, name: str) -> list[ast.expr]:
        """Return the trail of one of the user's globals."""
        binding = self.global_binding(name)
        return self.follow(self._flow.values(binding)) if binding else []

    def global_binding(self, name: str) -> ast.AST | None:
        """Return the binding that gave one of the user's globals its value."""
        if self.main is None:
            return None
        found = self.program.bindings(name, self.main.tree)
        limit = (self.program.order(self.main.tree)[0], end(self.statement)[0] if self.statement else 10**9)
        return next(reversed([node for node in found if self.program.order(node)[:2] <= limit] or found), None)

    def follow(self, starts: Sequence[ast.expr]) -> list[ast.expr]:
        """Return these expressions, and all whose values they pass on."""
        return self._flow.follow(starts)

    def trail(self, index: int) -> list[ast.expr]:
        """Return the expressions through which a thing of the chain came."""
        for position in range(len(self._trails), index + 1):
            above = self._trails.get(position - 1, [])
            self._flow = Flow(self.program, above)
            found = self.follow(self._step(position, above) if position else self._root())
            for name in self.chain[position].variables:
                found += [node for node in self.variable(name) if node not in found]
            self._trails[position] = found or self._constructions(self.chain[position])
        return self._trails[index]

    def placing(self, index: int) -> ast.expr | None:
        """Return the one expression whose value goes straight into a thing's place."""
        trail = self.trail(index)
        passed_on = set(self.follow([node for start in trail for node in self.follow([start])[1:]]))
        places = [node for node in trail if node not in passed_on]
        places = [node for node in places if not isinstance(node, (ast.Constant, ast.List, ast.Dict))]
        if len(places) != 1 and index:
            places = [node for node in places if not isinstance(parent(node), ast.Return)]
        return places[0] if len(places) == 1 else None

    def makers(self, index: int, fits: Callable[[ast.expr], bool]) -> list[ast.expr]:
        """Return the expressions of a known shape that made a thing: those on its trail, else the only one around."""
        if found := [node for node in self.trail(index) if fits(node)]:
            return found
        around = list(dict.fromkeys(node for root in self.related for node in find(root, ast.expr) if fits(node)))
        key = str(self.chain[index].step.key).lstrip("_")
        return [node for node in around if _label(node) == key] or (around if len(around) == 1 else [])

    @cached_property
    def task(self) -> ast.expr | None:
        """The expression for the function that a pool runs."""
        if not self.site.does.runs_function:
            return None
        word = self.site.does.wrapper or self.site.callee
        calls = [call for root in self.related for call in find(root, ast.Call) if callee(call) == word and call.args]
        named = [call for call in calls if self.chain[0].path.partition("(")[0] in ast.unparse(call.args[0])]
        return next((call.args[0] for call in named or calls), None)

    @cached_property
    def producer(self) -> Function | ast.Lambda | None:
        """The function that made an item which could not come back from a worker."""
        if self.task is not None:
            return self._function_in(self.task)
        dataset = self.culprit.details.producer
        name = f"{dataset.module}.{dataset.qualname}" if dataset else ""
        document, line = self.program.locate(dataset.place) if dataset and dataset.place else (None, 0)
        spanning = [node for node in document.nodes if _spans(node, line)] if document else []
        module, _, short = name.rpartition(".")
        origin: Origin = "notebook" if module == "__main__" and self.program.cells else "user"
        named = self.program.definition(Definition(module, short, origin)) if name else None
        source = named or next((node for node in spanning if isinstance(node, (ast.ClassDef, Function))), None)
        if source is None and self.site.does.fetches_items:  # the dataset is wrapped, as by `Subset`
            related = (node for node in self.related if isinstance(node, ast.ClassDef))
            own = [node for node in related if classes.method([node], "__getitem__", "__iter__")]
            source = own[0] if len(own) == 1 else None
        if not isinstance(source, ast.ClassDef):
            return source or next((node for node in spanning if isinstance(node, ast.Lambda)), None)
        entries = ("__getitems__", "__getitem__", "__next__", "__iter__", "__call__")
        return classes.method(self.program.lineage(source), *entries)

    def _constructions(self, thing: Thing) -> list[ast.expr]:
        """Return the calls of a thing's class: all if the user wrote it, else the only one."""
        own = thing.definition.origin not in ("installed", "stdlib")
        if thing.kind != "instance" or thing.definition.origin == "stdlib":
            return []
        calls = (node for root in self.related for node in find(root, ast.expr))
        found = list(dict.fromkeys(node for node in calls if callee(node) == thing.definition.qualname))
        return found if own or len(found) == 1 else []

    def _function_in(self, given: ast.expr) -> Function | ast.Lambda | None:
        """Return the user's function that runs when the value of an expression is called."""
        for node in self.follow([given]):
            source = node.args[0] if isinstance(node, ast.Call) and callee(node) == "partial" and node.args else node
            found = source if isinstance(source, ast.Lambda) else self.program.resolve(getattr(source, "func", source))
            if isinstance(found, ast.ClassDef) and isinstance(source, ast.Call):
                return classes.method(self.program.lineage(found), "__call__")
            if isinstance(found, (Function, ast.Lambda)) and not isinstance(source, ast.Call):
                return found
            methods = [item for item in self.program.nodes(ast.FunctionDef) if classes.self_name(item)]
            if isinstance(source, ast.Attribute) and len(named := [m for m in methods if m.name == source.attr]) == 1:
                return named[0]
        return None

    def calls_at(self, place: Place) -> list[ast.Call]:
        """Return the calls that span a place's line."""
        document, line = self.program.locate(place)
        return [call for call in find(document.tree, ast.Call) if _spans(call, line)] if document else []

    def _root(self) -> list[ast.expr]:
        if self.culprit.stage == "return":
            given = keyword(self.call, "collate_fn") if self.call and "collate_fn(" in self.chain[0].path else None
            maker = (self._function_in(given) if given else None) or self.producer
            return results(maker) if maker else []
        call, name = self.call, self.culprit.argument
        if call is None:
            return []
        if name == "args":
            return self._passed(call)
        if given := keyword(call, name):
            return [given]
        if self.site.does.wrapper:
            return [call.func] if name in _FIRST else []
        if name in _FIRST:
            return call.args[:1]
        return call.args[1:2] if name == "iterable" else []

    def _passed(self, call: ast.Call) -> list[ast.expr]:
        """Return the expression for one of the arguments with which a pool or process calls its function."""
        packed = keyword(call, "args") or keyword(call, "initargs") or next(iter(call.args[1:]), None)
        values = call.args[1:] if callee(call) == "submit" else getattr(packed, "elts", [])
        path = self.chain[0].path
        return [value for at, value in enumerate(values) if path in (f"args[{at}]", ast.unparse(value))]

    def _step(self, index: int, above: Sequence[ast.expr]) -> list[ast.expr]:
        step = self.chain[index].step
        if step.kind in ("global", "closure", "default"):
            return self._of_function(index - 1, step)
        found = [item for node in above for item in parts(node, step)]
        if step.kind == "attribute" and isinstance(step.key, str):
            lineage = self.lineage(index - 1)
            if own := classes.given_values(lineage, step.key):
                found = own
            elif lineage:
                found += self._fields(lineage, step.key, above)
        return found + self._stored(index - 1, above, step)

    def _of_function(self, index: int, step: Step) -> list[ast.expr]:
        function = self.function(index)
        if function is None:
            return []
        if step.kind == "default":
            return [value for name, value in defaults(function).items() if name == step.key]
        return [node for node in find(function, ast.expr) if getattr(node, "id", None) == step.key][:1]

    def _fields(self, lineage: Sequence[ast.ClassDef], name: str, above: Sequence[ast.expr]) -> list[ast.expr]:
        names = classes.fields(lineage)
        calls = [node for node in above if isinstance(node, ast.Call) and callee(node) == lineage[0].name]
        given = [call.args[names.index(name)] for call in calls if name in names[: len(call.args)]]
        target = classes.class_variable(lineage, name)
        return given or [value for value in [value_of(target) if target else None] if value]

    def _stored(self, index: int, above: Sequence[ast.expr], step: Step) -> list[ast.expr]:
        """Return what is put into the holder after it is made: ``holder.name = x``, ``holder.append(x)``."""
        found: list[ast.expr] = []
        for use in self._uses_of(index, above):
            outer = parent(use)
            if isinstance(outer, ast.Attribute) and step.kind == "attribute" and outer.attr == step.key:
                found += filter(None, [value_of(outer) if isinstance(outer.ctx, ast.Store) else None])
            elif isinstance(outer, ast.Subscript) and isinstance(outer.ctx, ast.Store) and step.kind == "item":
                if not isinstance(outer.slice, ast.Constant) or outer.slice.value == step.key:
                    found += filter(None, [value_of(outer)])
            elif isinstance(outer, ast.Attribute) and outer.attr in ("append", "add") and step.kind != "attribute":
                found += getattr(parent(outer), "args", [])
        return found

    def _uses_of(self, index: int, trail: Sequence[ast.expr]) -> list[ast.expr]:
        """Return the expressions that name a thing of the chain, also as an entry: ``groups[key]``."""
        names: list[ast.expr] = [node for node in trail if isinstance(node, (ast.Name, ast.Attribute))]
        names += [target for node in trail for target in _targets(node)]
        uses = [use for name in names for use in self._same(name)]
        step = self.chain[index].step
        if step.kind == "item" and self.chain[index].kind == "container":
            for outer in map(parent, self._uses_of(index - 1, self._trails[index - 1])):
                if isinstance(outer, ast.Subscript):
                    if not isinstance(outer.slice, ast.Constant) or step.key in (None, outer.slice.value):
                        uses.append(outer)
                elif isinstance(outer, ast.Attribute) and outer.attr == "setdefault":
                    uses += [call for call in [parent(outer)] if isinstance(call, ast.Call)]
        return uses

    def _same(self, holder: ast.expr) -> list[ast.expr]:
        if isinstance(holder, ast.Name):
            return [*self.program.uses(holder.id, holder)]
        owner = enclosing(holder, ast.ClassDef)
        if owner and isinstance(holder, ast.Attribute):
            return [node for node in classes.own_attributes(owner) if node.attr == holder.attr]
        return []


def _spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= end(node)[0]


def _targets(value: ast.expr) -> list[ast.expr]:
    statement = statement_of(value)
    if isinstance(statement, ast.Assign) and statement.value is value:
        return statement.targets
    if isinstance(statement, ast.Assign) and parent(value) is statement.value:  # `a, b = [], []`
        return [node for node in getattr(statement.targets[0], "elts", ()) if value_of(node) is value]
    return [statement.target] if isinstance(statement, ast.AnnAssign) and statement.value is value else []


def _label(value: ast.expr) -> str:
    """Return the name under which an expression's value is stored or passed."""
    above = parent(value)
    if isinstance(above, ast.keyword):
        return (above.arg or "").lstrip("_")
    if isinstance(above, ast.Dict) and value in above.values:
        return str(getattr(above.keys[above.values.index(value)], "value", ""))
    return next((last_word(target).lstrip("_") for target in _targets(value)), "")
