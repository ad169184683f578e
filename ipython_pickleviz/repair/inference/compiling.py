"""Read how a variable's model or function is compiled, and how the plain one behind it was made."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.syntax.document import expression, find, inside, parent, segment, statement_of
from ipython_pickleviz.repair.syntax.magics import PLACEHOLDER
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    arguments_of,
    callee,
    free_names,
    function_of,
    root_name,
    value_of,
)

SETS_UP = ("eval", "train", "to", "cpu", "cuda", "float", "half", "double", "bfloat16", "requires_grad_")
"""The methods that change a model in place and return it."""


@dataclass(frozen=True)
class Compiling:
    """The compiling in ``model = torch.jit.script(net).eval()``, or in a function's decorator."""

    name: str
    binding: ast.Name | Function
    call: ast.expr
    """The outermost call of a compiler, or the decorator."""
    plain: ast.expr | None
    """What the innermost compiler is given. A decorator has none."""
    compilers: tuple[str, ...]
    condition: ast.If | ast.IfExp | None = None
    """What decides whether to compile, and nothing else."""
    kept: Mapping[ast.AST, str] = field(default_factory=dict)
    """The variable that holds each of `examples`, once it has one."""

    @property
    def is_torchscript(self) -> bool:
        return self.compilers != ("torch.compile",)

    @property
    def statement(self) -> ast.stmt:
        return self.condition if isinstance(self.condition, ast.If) else statement_of(self.binding)

    def of(self, model: str) -> str:
        """Return the source that compiles another expression in the same way."""
        text = segment(self.call, {self.plain: model, **self.kept}) if self.plain else f"{segment(self.call)}({model})"
        return f"{text} if {segment(self.condition.test)} else {model}" if self.condition else text

    def examples(self) -> list[ast.expr]:
        """Return the arguments for TorchScript that are computed, such as ``torch.randn(3, 2)``, as they run."""
        found: list[ast.expr] = []
        call = self.call
        for compiler in self.compilers if self.plain else ():
            assert isinstance(call, ast.Call)
            if compiler != "torch.compile":
                given = (item.value if isinstance(item, ast.Starred) else item for item in arguments_of(call)[1:])
                found[:0] = [item for item in given if find(item, ast.Call, ast.Subscript, ast.BinOp)]
            call = call.args[0]
        return found

    def source_of(self, example: ast.expr) -> str:
        """Return the source that makes an example, only if the model is compiled."""
        if self.condition is None:
            return expression(example)
        return ast.unparse(ast.IfExp(self.condition.test, example, ast.Constant(None)))

    def inputs(self) -> list[ast.Name]:
        """Return the other variables that the compiling reads, such as the example for a trace."""
        uses = [*free_names(self.call), *(free_names(self.condition.test) if self.condition else ())]
        return [use for use in uses if use.id != self.name and not (self.plain and inside(use, self.plain))]


def compiling_of(program: Program, binding: ast.AST | None) -> Compiling | None:
    """Return how a binding compiles a plain model or function, if that is what it does."""
    if isinstance(binding, Function) and len(binding.decorator_list) == 1:
        decorator = binding.decorator_list[0]
        compiler = program.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)
        return Compiling(binding.name, binding, decorator, None, (compiler,)) if compiler in effects.COMPILERS else None
    if not isinstance(binding, ast.Name) or (value := value_of(binding)) is None:
        return None
    call = plain = without_set_up(value.body if isinstance(value, ast.IfExp) else value)
    if isinstance(plain, ast.Name) and plain.id == binding.id and plain is not value:  # `model = model.to(device)`
        earlier = program.binding(plain.id, plain)
        return compiling_of(program, earlier) if earlier and program.order(earlier) < program.order(binding) else None
    compilers = []
    while isinstance(plain, ast.Call) and plain.args and program.dotted(plain.func) in effects.COMPILERS:
        compilers.append(program.dotted(plain.func))
        plain = plain.args[0]
    if not compilers or effects.opens(program, plain):
        return None
    statement = statement_of(binding)
    condition: ast.If | ast.IfExp | None = None
    if isinstance(value, ast.IfExp):
        if value.body is not call or ast.dump(value.orelse) != ast.dump(plain):
            return None
        condition = value
    elif isinstance(above := parent(statement), ast.If) and value is call and ast.unparse(plain) == binding.id:
        stands_alone = above.body == [statement] and not above.orelse and not segment(above).startswith("elif")
        condition = above if stands_alone and "__main__" not in ast.unparse(above.test) else None
    return Compiling(binding.id, binding, call, plain, tuple(compilers), condition)


def is_kept_in(program: Program, compiling: Compiling, variable: str) -> bool:
    """Whether a variable holds the plain model already, as it does after an earlier repair."""
    if compiling.plain is None:
        return False
    plain, binding = ast.unparse(compiling.plain), program.binding(variable, compiling.statement)
    if plain == variable:
        return True
    if not isinstance(binding, ast.Name) or program.order(binding) > program.order(compiling.statement):
        return False
    is_beside = parent(statement_of(binding)) is parent(compiling.statement)
    return is_beside and any(use.id == plain for use in free_names(statement_of(binding)))


def later_uses(program: Program, compiling: Compiling) -> list[ast.Name]:
    """Return the uses of the variable while it holds this compiled model."""
    uses = program.uses(compiling.name, statement_of(compiling.binding))
    found = ((use, compiling_of(program, program.binding(use.id, use))) for use in uses)
    return [use for use, other in found if other and other.binding is compiling.binding]


def set_up_of(model: ast.expr) -> ast.expr | ast.Assign | None:
    """Return the ``model.head.eval()`` or ``model.scale = 2`` that begins with this expression, if there is one."""
    statement = statement_of(model)
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Attribute):
        is_repeatable = len(statement.targets) == 1 and not find(statement.value, ast.Call)
        if is_repeatable and root_name(target) is model:
            return statement
    value = getattr(statement, "value", None)
    if not isinstance(value, ast.Call) or callee(value) not in SETS_UP:
        return None
    layer = without_set_up(value)
    while isinstance(layer, (ast.Attribute, ast.Subscript)):
        layer = layer.value
    return value if layer is model else None


def without_set_up(value: ast.expr) -> ast.expr:
    """Return ``net`` for ``net.to(device).eval()``."""
    while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and callee(value) in SETS_UP:
        value = value.func.value
    return value


def statements_behind(program: Program, plain: ast.expr) -> list[ast.stmt] | None:
    """Return the statements that build a plain model's layers again, for those variables that no longer hold it.

    Its weights and its mode do not matter. Returns ``None`` where the statements cannot be picked out.
    """
    found: list[ast.stmt] = []
    uses = free_names(plain)
    for use in uses:
        binding = program.binding(use.id, use)
        if binding is None or isinstance(binding, ast.alias):
            continue
        if binding is program.bindings(use.id, use)[-1] and use.id in program.workspace.names:
            continue
        statement = statement_of(binding)
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or function_of(statement):
            return None
        for step in (statement, *_layers_replaced(program, binding, use)):
            if step not in found:
                found.append(step)
                uses += [name for name in free_names(step) if not function_of(name)]
    if any(PLACEHOLDER.search(segment(step)) or find(step, ast.Await) for step in found):
        return None
    return sorted(found, key=program.order)


def _layers_replaced(program: Program, binding: ast.AST, use: ast.Name) -> list[ast.stmt]:
    """Return the statements such as ``model.fc = ...`` between a variable's binding and one of its uses."""
    found = []
    for other in program.uses(use.id, use):
        statement = statement_of(other)
        if function_of(other) or not program.order(binding) < program.order(other) < program.order(use):
            continue
        assigns = isinstance(statement, ast.Assign) and root_name(statement.targets[0]) is other
        adds = isinstance(statement, ast.Expr) and root_name(statement.value) is other
        adds = adds and callee(getattr(statement, "value", None)) in ("add_module", "append", "register_buffer")
        if (assigns or adds) and isinstance(parent(statement), ast.Module):
            found.append(statement)
    return found
