"""Move the compiling of a model into the function that uses it.

The variable keeps the plain model, and the function compiles whatever that holds when it is called. So later weights,
a later ``eval()`` and another model under the same name all reach the function, and its fingerprint.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.compiling import (
    SETS_UP,
    Compiling,
    is_compiler,
    statements_behind,
    without_set_up,
)
from ipython_pickleviz.repair.inference.recipe import require_unchanged
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import scopes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    expression,
    find,
    indent,
    inside,
    parent,
    segment,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Function, callee, free_names, function_of, locals_of, value_of

_Code = Function | ast.Lambda
_OF_TORCHSCRIPT = ("save", "save_to_buffer", "code", "graph", "inlined_graph", "graph_for", "original_name", "_c")
_OF_COMPILED = ("_orig_mod", "state_dict", "load_state_dict")
"""These attributes are missing from a plain model, or name its weights differently."""


@fixer("compile-whole-model")
def compile_whole_model(request: Request) -> Change | None:
    """Turn ``model.forward = torch.compile(model.forward)`` into ``model = torch.compile(model)``."""
    if request.by_name or request.index < 1 or request.blamed.step.key != "forward":
        return None
    for call in request.tracer.trail(request.index):
        statement = parent(call)
        if not isinstance(call, ast.Call) or not isinstance(statement, ast.Assign) or not call.args:
            continue
        target = statement.targets[0]
        same = ast.unparse(target) == ast.unparse(call.args[0]) and request.program.dotted(call.func) == "torch.compile"
        if same and isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
            name = target.value.id
            change = Change(f"Compile `{name}` as a whole, which `datasets` can send")
            change.edits += [ops.Replace(target, name), ops.Replace(call.args[0], name)]
            change.notes.append(
                f"`{name}` becomes a wrapper, and the keys of its `state_dict()` start with `_orig_mod.`."
            )
            if not function_of(call):
                compiled = segment(call, {call.args[0]: name})
                change.carry(f'_objects.drop({name}, "forward")', f'_objects.bind("{name}", {compiled})')
            return change
    return None


def move_compiling(request: Request, compiling: Compiling, function: _Code, name: str, *, once: bool) -> Change:
    """``name`` is what the function calls the model: a global, a captured variable or a parameter."""
    program = request.program
    if compiling.is_torchscript and not request.site.does.caches:
        raise CannotFixError("")  # a pool's worker lacks the source to script, and is sent the saved model instead
    label = f"`{function.name}`" if isinstance(function, Function) else "the function"
    change = Change(f"Compile `{name}` inside {label}")
    require_unchanged(program, compiling.inputs(), compiling.name)
    _keep_what_is_fixed(program, change, compiling)
    compiling = _keep_examples(program, change, compiling)
    _leave_plain(request, change, compiling, function)
    _bind_examples(change, compiling)
    first = len(change.edits)
    for user, uses in _users(program, function, name).items():
        if not compiles_already(program, user, name):
            _compile_inside(request, change, compiling, user, uses, once=once and user is function)
    if not function_of(compiling.binding):
        change.carried += change.edits[first:]
    return change


def _users(program: Program, function: _Code, name: str) -> dict[_Code, list[ast.Name]]:
    """Return the function with its uses of the model or, if it only sets the model up, the helpers that it calls."""
    if uses := [use for use in find(function, ast.Name) if use.id == name and _is_the_model(program, use, function)]:
        return {function: uses}
    users: dict[_Code, list[ast.Name]] = {}
    for helper in filter(None, map(program.called, _calls_below(program, function))):
        uses = [use for use in free_names(helper) if use.id == name and _is_the_model(program, use, helper)]
        if uses and document_of(helper) in program.namespace(document_of(function)):
            users[helper] = uses
    return users


def _calls_below(program: Program, function: ast.AST) -> list[ast.Call]:
    return [below for call in find(function, ast.Call) for below in effects.calls_in(program, call)]


def compiles_already(program: Program, function: ast.AST, name: str) -> bool:
    """Whether the function compiles the variable itself, as it does after this fix, when that holds a new model."""
    for call in _calls_below(program, function):
        if call.args and ast.unparse(call.args[0]) == name:
            called = program.called(call)
            if is_compiler(program, getattr(called.body[-1], "value", None) if called else call):
                return True
    return False


def _is_the_model(program: Program, use: ast.Name, function: _Code) -> bool:
    """False for another variable of that name, and for an opening ``model.eval()``, which the plain model gets."""
    owner = scopes.owner_of(use.id, use)
    if not isinstance(use.ctx, ast.Load) or (owner and owner is not function and inside(owner, function)):
        return False
    if isinstance(function, ast.Lambda):
        return True
    if not any(inside(use, statement) for statement in function.body):
        return False
    so_far = (other for other in program.uses(use.id, use) if program.order(other) <= program.order(use))
    return not all(_only_sets_up(other) for other in so_far if inside(other, function))


def _only_sets_up(use: ast.Name) -> bool:
    statement = statement_of(use)
    return (
        isinstance(statement, ast.Expr)
        and callee(statement.value) in SETS_UP
        and without_set_up(statement.value) is use
    )


def _keep_what_is_fixed(program: Program, change: Change, compiling: Compiling) -> None:
    """Tracing fixes the mode, and freezing the weights too. Compiling later would take them as they are by then."""
    name = compiling.name
    if "torch.jit.freeze" in compiling.compilers:
        change.notes.append(f"`{name}` is frozen with the weights that it has when the function runs.")
    elif any("trace" in compiler for compiler in compiling.compilers):
        if any(getattr(parent(use), "attr", "") == "train" for use in _later_uses(program, compiling)):
            raise CannotFixError(f"`{name}.train()` has no effect on a traced model, but would if it were traced later")
        change.notes.append(
            f"`{name}` is traced in the mode, `eval()` or `train()`, that it has when the function runs. "
            "Tracing runs the model, so random numbers that its dropout draws are now drawn there too."
        )


def _keep_examples(program: Program, change: Change, compiling: Compiling) -> Compiling:
    """Leave the example for a trace where it is made. In the function, it would shift the random numbers of both."""
    binding, condition = compiling.binding, compiling.condition
    lines = []
    kept: dict[ast.AST, str] = {}
    for example in compiling.examples():
        _require_keepable(compiling, example)
        kept[example] = variable = program.fresh("example", (example, "example"), binding)
        lines.append(f"{variable} = {compiling.source_of(example)}")
    if lines:  # below the statement, because a model that is built there draws its weights first
        place = condition if isinstance(condition, ast.If) else statement_of(binding)
        change.edits.append(ops.Insert(place, "\n".join(lines), after=True, runs=False))
    return replace(compiling, kept=kept)


def _bind_examples(change: Change, compiling: Compiling) -> None:
    """The kernel has drawn its example once already, so making it again must draw nothing."""
    if function_of(compiling.binding) or document_of(compiling.binding).kind != "cell":
        return
    for example in compiling.examples():
        names = sorted({use.id for use in free_names(example)})
        value = f"_objects.without_draws({compiling.source_of(example)!r}, {names!r})"
        change.live.append(f'_objects.bind("{compiling.kept[example]}", {value})')


def _require_keepable(compiling: Compiling, example: ast.expr) -> None:
    name, binding = compiling.name, compiling.binding
    calls = find(example, ast.Call)
    takes_item = any(callee(call) == "next" and call.args and not callee(call.args[0]) for call in calls)
    takes_item = takes_item or any(callee(call) in ("pop", "popleft", "read", "readline") for call in calls)
    is_replaced = compiling.plain is not None and ast.unparse(without_set_up(compiling.plain)) != name
    reads_old_model = is_replaced and any(use.id == name for use in free_names(example))
    is_out_of_reach = function_of(binding) and not scopes.owner_of(name, binding)
    if takes_item or reads_old_model or is_out_of_reach:
        raise CannotFixError(f"the example for `{name}` cannot be made again; give it a variable of its own first")


def _later_uses(program: Program, compiling: Compiling) -> list[ast.Name]:
    uses = program.uses(compiling.name, statement_of(compiling.binding))
    return [use for use in uses if program.binding(use.id, use) is compiling.binding]


def _leave_plain(request: Request, change: Change, compiling: Compiling, function: ast.AST) -> None:
    """Take the compiling out of the variable's own statement."""
    program, binding, name = request.program, compiling.binding, compiling.name
    change.notes.append(f"Outside the function, `{name}` is no longer compiled. It computes the same.")
    for use in _later_uses(program, compiling):
        if not inside(use, function) and _needs_compiled(program, compiling, use):
            text = compiling.of(name)
            change.edits.append(ops.Replace(use, f"({text})" if compiling.condition else text))
    if isinstance(binding, Function):
        change.edits.append(ops.Replace(binding, text_of(copy_of(binding, decorated=False), []), takes_comments=True))
        if not function_of(binding):
            change.carry()
        return
    assert compiling.plain is not None
    plain, condition = _plain_source(request, change, compiling, compiling.plain), compiling.condition
    whole = condition if isinstance(condition, ast.IfExp) else compiling.call
    if isinstance(condition, ast.If):
        change.edits.append(ops.Replace(condition, ""))
    elif plain == name and value_of(binding) is whole and getattr(parent(binding), "targets", ()) == [binding]:
        change.edits.append(ops.Replace(statement_of(binding), ""))
    else:
        change.edits.append(ops.Replace(whole, plain))
    if function_of(binding) or document_of(binding).kind != "cell":
        return
    if not compiling.is_torchscript:
        change.carry(f'_objects.bind("{name}", _objects.eager({name}, None))')
    elif (steps := statements_behind(program, layers := without_set_up(compiling.plain))) is not None:
        if "torch.jit.freeze" in compiling.compilers and (steps or isinstance(layers, ast.Call)):
            raise CannotFixError(f"`{name}` is frozen, and the model that had its weights is gone")
        make = f"lambda: _objects.made({[*map(segment, steps)]!r}, {expression(layers)!r})"
        change.carry(f'_objects.bind("{name}", _objects.eager({name}, {make}))')


def _needs_compiled(program: Program, compiling: Compiling, use: ast.Name) -> bool:
    above = parent(use)
    if isinstance(above, ast.Attribute):
        return above.attr in (_OF_TORCHSCRIPT if compiling.is_torchscript else _OF_COMPILED)
    takes_torchscript = ("torch.jit.save", "torch.jit.freeze", "torch.jit.optimize_for_inference")
    return isinstance(above, ast.Call) and program.dotted(above.func) in takes_torchscript


def _plain_source(request: Request, change: Change, compiling: Compiling, plain: ast.expr) -> str:
    """A TorchScript model shares its weights with the one that it was made from, but has a mode of its own."""
    program, name, text = request.program, compiling.name, expression(plain)
    source = without_set_up(plain)
    root = scopes.root_name(source)
    is_borrowed = not isinstance(source, ast.Call) and root is not None and root.id != name
    if root is None or not is_borrowed or not compiling.is_torchscript or not _is_module(request):
        return text
    after = program.bound_at(compiling.binding)
    if not any(function_of(use) or program.order(use) > after for use in program.uses(root.id, root)):
        change.notes.append(f"`{name}` and `{segment(source)}` will be one model, so `eval()` on either sets both.")
        return text
    comment = f"# `{name}` shares the weights of `{segment(source)}`, and has its own `eval()` and `train()`."
    weights = program.fresh("same_weights", (compiling.binding, "weights"), compiling.binding)
    tensors = f"{segment(source)}.state_dict(keep_vars=True).values()"
    line = f"{comment}\n{weights} = {{id(tensor): tensor for tensor in {tensors}}}"
    change.edits.append(ops.Insert(statement_of(compiling.binding), line, runs=False))
    return f"{change.name(program, 'copy', plain)}.deepcopy({text}, {weights})"


def _is_module(request: Request) -> bool:
    return request.blamed.is_a("torch.nn.modules.module.Module")


def _compile_inside(
    request: Request,
    change: Change,
    compiling: Compiling,
    function: _Code,
    uses: list[ast.Name],
    *,
    once: bool,
) -> None:
    """A generator runs once, and compiles for itself. Any other function asks a cache."""
    program, name = request.program, uses[0].id
    is_hidden = any(use.id in locals_of(function) for use in compiling.inputs())
    runs_once = once and scopes.is_generator(function) and request.site.does.takes_generator
    if runs_once and not is_hidden:
        compiled = compiling.of(name)
    else:
        compiled = _through_getter(request, change, compiling, function, name)
    if isinstance(function, ast.Lambda):
        change.edits += [ops.Replace(use, compiled) for use in uses]
        return
    local = name
    if name not in locals_of(function):
        local = program.fresh(f"compiled_{name}", (name, "compiled"), function)
        change.edits += [ops.Replace(use, local) for use in uses]
    first = next(item for item in function.body if any(inside(use, item) for use in uses))
    change.edits.append(ops.Insert(first, f"{local} = {compiled}"))


def _through_getter(request: Request, change: Change, compiling: Compiling, function: _Code, name: str) -> str:
    """Add a function that compiles the model, and return its call."""
    program, model = request.program, compiling.name
    getter = program.fresh(f"compile_{model}", (compiling.binding, "getter"), function)
    has_local_example = bool(compiling.kept and function_of(compiling.binding))
    if has_local_example or any(scopes.owner_of(use.id, use) for use in compiling.inputs()):
        place = statement_of(function)
    else:
        users = [top_statement(use) for use in _later_uses(program, compiling) if function_of(use)]
        place = min([top_statement(function), *users], key=program.order)  # so that all users share one cache
    body = f"return {compiling.of(model)}"
    if request.site.pickler == "cloudpickle":  # it would send a cached function by name
        change.notes.append(f"`{model}` is compiled again for each call.")
        change.edits.append(ops.Insert(place, f"def {getter}({model}):\n{indent(body)}"))
        return f"{getter}({name})"
    parameters, arguments, reason = model, name, f"`{model}` is another one"
    if compiling.is_torchscript and _is_module(request):
        parameters += ", modes"
        arguments += f", tuple(layer.training for layer in {name}.modules())"
        reason += ", or after `eval()` or `train()`"
        change.notes.append(
            f"After changing the layers, attributes or device of `{model}`, call `{getter}.cache_clear()`."
        )
    head = f"@{change.name(program, 'functools', place)}.lru_cache(maxsize=1)\ndef {getter}({parameters}):\n"
    change.edits.append(ops.Insert(place, head + indent(f'"""Compile again only when {reason}."""\n{body}')))
    change.title += ", once in each process"
    return f"{getter}({arguments})"
