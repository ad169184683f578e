"""Follow a value back through the source: through variables, parameters, calls, attributes and containers."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import enclosing, find, parent
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    callee,
    defaults,
    function_of,
    home,
    keyword,
    parameters,
    value_of,
)
from ipython_pickleviz.report.facts import Step

_SAME_VALUE = {"list", "tuple", "dict", "OrderedDict", "delayed", "ModuleList"}
_MAX_TRAIL = 200


def call_sites(program: Program, function: Function) -> list[ast.Call]:
    """Return the calls in the user's source that run this function."""
    owner = parent(function)
    built = isinstance(owner, ast.ClassDef) and function.name == "__init__"
    calls = program.nodes(ast.Call)
    return [call for call in calls if (built or callee(call) == function.name) and program.called(call) is function]


def argument_for(call: ast.Call, function: Function, name: str) -> ast.expr | None:
    """Return what a call passes for one parameter."""
    names = [item.arg for item in parameters(function)]
    if isinstance(parent(function), ast.ClassDef) and "staticmethod" not in classes.decorators(function):
        names = names[1:]
    if name in names[: len(call.args)] and not any(isinstance(item, ast.Starred) for item in call.args):
        return call.args[names.index(name)]
    return keyword(call, name) or defaults(function).get(name)


class Flow:
    """Of the calls that pass a parameter, only the ``preferred`` ones are followed, if there are any."""

    def __init__(self, program: Program, preferred: Sequence[ast.expr] = ()) -> None:
        self.program, self._preferred = program, preferred

    def follow(self, starts: Sequence[ast.expr]) -> list[ast.expr]:
        """Return these expressions, and all whose values they pass on."""
        found = list(dict.fromkeys(starts))
        for node in found:
            if len(found) < _MAX_TRAIL:
                found += [item for item in dict.fromkeys(self._behind(node)) if item not in found]
        return found

    def _behind(self, node: ast.expr) -> list[ast.expr]:
        """Return the expressions whose value this one passes on."""
        if isinstance(node, ast.IfExp):
            return [node.body, node.orelse]
        if isinstance(node, ast.BoolOp):
            return node.values
        if isinstance(node, (ast.Await, ast.NamedExpr)):
            return [node.value]
        if isinstance(node, ast.Call):
            if callee(node) in _SAME_VALUE:
                return [
                    item for item in node.args[:1] if isinstance(item, (ast.Name, ast.List, ast.Dict, ast.ListComp))
                ]
            function = self.program.called(node)
            returns = find(function, ast.Return) if function else []
            return [item.value for item in returns if item.value and function_of(item) is function]
        if isinstance(node, (ast.Name, ast.Attribute)) and (binding := self.program.resolve(node)):
            return self.values(binding)
        return self._member(node)

    def _member(self, node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            key = node.slice.value if isinstance(node.slice, ast.Constant) else None
            step = Step("item", key if isinstance(key, (str, int)) else None)
            return [item for whole in self._behind(node.value) for item in parts(whole, step)]
        if not isinstance(node, ast.Attribute):
            return []
        owners: list[ast.AST | None] = [enclosing(node, ast.ClassDef)]
        if not classes.is_self(node.value):
            made = self._behind(node.value) if isinstance(node.value, ast.Name) else []
            owners = [self.program.resolve(call.func) for call in made if isinstance(call, ast.Call)]
        lineages = (self.program.lineage(owner) for owner in owners if isinstance(owner, ast.ClassDef))
        return [value for lineage in lineages for value in classes.given_values(lineage, node.attr)]

    def values(self, binding: ast.AST) -> list[ast.expr]:
        """Return the expressions that a variable or parameter is given."""
        function = home(binding)
        if not isinstance(binding, ast.arg):
            return [value] if (value := value_of(binding)) else []
        if not isinstance(function, Function):
            return []
        calls = call_sites(self.program, function)
        calls = [call for call in calls if call in self._preferred] or calls
        return [value for call in calls if (value := argument_for(call, function, binding.arg))]


def parts(whole: ast.expr, step: Step) -> Iterator[ast.expr]:
    """Yield the parts of an expression that may become the given attribute or item of its value."""
    if isinstance(whole, ast.Attribute) and step.key == "__self__":
        yield whole.value
    elif isinstance(whole, ast.Call):
        yield from _call_parts(whole, step)
    elif step.kind not in ("item", "member"):
        return
    elif isinstance(whole, ast.Dict):
        for key, value in zip(whole.keys, whole.values, strict=True):
            if key is not None and (not isinstance(key, ast.Constant) or step.key in (None, key.value)):
                yield value
    elif isinstance(whole, (ast.List, ast.Tuple, ast.Set)):
        exact = isinstance(step.key, int) and not any(isinstance(item, ast.Starred) for item in whole.elts)
        yield from (item for position, item in enumerate(whole.elts) if not exact or position == step.key)
    elif isinstance(whole, (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)):
        yield whole.value if isinstance(whole, ast.DictComp) else whole.elt


def _call_parts(call: ast.Call, step: Step) -> Iterator[ast.expr]:
    if callee(call) == "partial":
        if step.key == "func":
            yield from call.args[:1]
        elif step.key in ("args", "keywords"):
            yield call
        elif isinstance(step.key, int):
            yield from call.args[step.key + 1 : step.key + 2]
    if isinstance(step.key, str):
        yield from (item.value for item in call.keywords if item.arg in (step.key, step.key.lstrip("_")))
