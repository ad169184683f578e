"""Compile a model inside the function that uses it, from a plain model that can be pickled.

The variable ``model`` keeps the compiled model for all other code, and a new ``uncompiled_model`` holds the plain one.
The two share their weights. Where they come to differ in another way, the rule ``stale-model`` says so.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import replace

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.compiling import (
    Compiling,
    compiling_of,
    is_kept_in,
    later_uses,
    set_up_of,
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
from ipython_pickleviz.repair.syntax.scopes import Function, callee, free_names, function_of, locals_of
from ipython_pickleviz.report.facts import UNCOMPILED

_Code = Function | ast.Lambda
_ONCE = ", once in each process"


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


def move_compiling(
    request: Request, compiling: Compiling, function: _Code, name: str, *, once: bool, passed: ast.expr | None = None
) -> Change:
    """``name`` is what the function calls the model: a variable, or the parameter for which it is ``passed``."""
    program = request.program
    if compiling.is_torchscript and not request.site.does.caches:
        raise CannotFixError("")  # a pool's worker lacks the source to script, and is sent the saved model instead
    if function_of(compiling.binding) and not scopes.owner_of(compiling.name, compiling.binding):
        raise CannotFixError(f"`{compiling.name}` is a global that a function sets; pass it the plain model instead")
    require_unchanged(program, compiling.inputs(), compiling.name)
    label = f"`{function.name}`" if isinstance(function, Function) else "the function"
    change = Change(f"Compile `{name}` inside {label}")
    plain = UNCOMPILED + compiling.name
    if not is_kept_in(program, compiling, plain):
        plain = program.fresh(plain, (compiling.name, "uncompiled"), compiling.binding)
    change.notes += _notes(compiling, plain)
    users = _users(program, function, name)
    compiling = _keep_plain(request, change, compiling, plain, [passed] if passed else users)
    if passed is not None:
        change.edits.append(ops.Replace(passed, plain))
    first = len(change.edits)
    for user, uses in users.items():
        compiled = _compiled(request, change, compiling, user, name if passed else plain, once=once and len(users) == 1)
        _use_inside(program, change, user, uses, compiled)
    if not function_of(compiling.binding):
        change.carried += change.edits[first:]
    return change


@fixer("follow-model")
def follow_model(request: Request) -> Change | None:
    """After `move_compiling`, give the plain model what a later cell has given only the variable."""
    program, name = request.program, request.culprit.details.variable
    plain, binding = UNCOMPILED + name, request.tracer.global_binding(name)
    if not isinstance(binding, ast.Name):
        return None
    change = Change(f"Let `{plain}` follow `{name}`", [f"The function then uses `{name}` as it is now."], alters=True)
    compiling = compiling_of(program, binding)
    if request.culprit.details.why == "mode":
        change.edits.append(_copy_modes(request, name, plain))
    elif request.culprit.details.why == "plain model":
        change.edits.append(ops.Insert(statement_of(binding), f"{plain} = {name}", after=True, runs=False))
        change.carry(f'_objects.bind("{plain}", {name})')
    elif compiling and compiling.plain and not compiling.examples() and not is_kept_in(program, compiling, plain):
        _keep_plain(request, change, compiling, plain, ())
    else:
        return None
    return change


def _users(program: Program, function: _Code, name: str) -> dict[_Code, list[ast.Name]]:
    """Return the function and the helpers that it calls, each with its uses of the model."""
    users = {function: [use for use in find(function, ast.Name) if use.id == name and _is_the_model(use, function)]}
    if name not in locals_of(function):
        calls = (below for call in find(function, ast.Call) for below in effects.calls_in(program, call))
        for helper in filter(None, map(program.called, calls)):
            if document_of(helper) in program.namespace(document_of(function)) and not inside(helper, function):
                users[helper] = [use for use in free_names(helper) if use.id == name and _is_the_model(use, helper)]
    return {user: uses for user, uses in users.items() if uses}


def _is_the_model(use: ast.Name, function: _Code) -> bool:
    """False for another variable of that name, and for a use in the function's signature."""
    owner = scopes.owner_of(use.id, use)
    if not isinstance(use.ctx, ast.Load) or (owner and owner is not function and inside(owner, function)):
        return False
    return isinstance(function, ast.Lambda) or any(inside(use, statement) for statement in function.body)


def _notes(compiling: Compiling, plain: str) -> list[str]:
    name = compiling.name
    notes = [f"`{name}` stays as it is, and the function compiles `{plain}`. If you replace the one, replace both."]
    if "torch.jit.freeze" in compiling.compilers:
        notes.append(f"`{plain}` is frozen with the weights that it has when the function runs.")
    elif any("trace" in compiler for compiler in compiling.compilers):
        notes.append("Tracing runs the model, so random numbers that its dropout draws are now drawn there too.")
    elif compiling.is_torchscript and compiling.plain:
        notes.append(f"The two share their weights. Where you add `{name}.eval()` or `train()`, add it for both.")
    return notes


def _keep_plain(
    request: Request, change: Change, compiling: Compiling, plain: str, users: Collection[ast.AST]
) -> Compiling:
    """Give the plain model a variable, in the source and in the kernel. Return the compiling with its examples."""
    program, binding, name = request.program, compiling.binding, compiling.name
    if isinstance(binding, Function):
        copy = copy_of(binding, decorated=False)
        text = f"{text_of(copy, [ops.Rename(copy, plain)])}\n{name} = {compiling.of(plain)}"
        change.edits.append(ops.Replace(binding, text, takes_comments=True))
        if not function_of(binding):
            change.carry()
        return compiling
    others = (compiling_of(program, other) for other in program.bindings(name, binding))
    every = {other.binding: other for other in others if other and other.plain} if users else {binding: compiling}
    for each in every.values():  # the function may also serve a model that had this name before, or gets it later
        if not is_kept_in(program, each, plain):
            _name_plain(request, change, each, plain, users)
        if each.binding is binding:
            compiling = _keep_examples(program, change, compiling)
    if change.edits and not function_of(binding) and document_of(binding).kind == "cell":
        _bind_plain(program, change, compiling, plain)
    return compiling


def _name_plain(request: Request, change: Change, compiling: Compiling, plain: str, users: Collection[ast.AST]) -> None:
    """Add ``uncompiled_model = ...`` above the compiling, and repeat for it what only the scripted model would get."""
    assert compiling.plain is not None
    line = f"{plain} = {_plain_source(request, change, compiling, compiling.plain)}"
    if test := _is_compiled_already(request, change, compiling):
        line = f"if not {test}:  # this cell may run twice\n{indent(line)}"
    change.edits.append(ops.Insert(compiling.statement, line, runs=False))
    if test or not isinstance(compiling.plain, ast.Name):
        change.edits.append(ops.Replace(compiling.plain, plain))
        if isinstance(compiling.condition, ast.IfExp):
            change.edits.append(ops.Replace(compiling.condition.orelse, plain))
    if not compiling.is_torchscript or not _is_module(request):
        return  # `torch.compile` wraps the plain model itself
    has_modes = compiling.compilers == ("torch.jit.script",)  # a trace and a frozen model ignore `eval()`
    uses = [use for use in later_uses(request.program, compiling) if not any(inside(use, user) for user in users)]
    for model in (compiling.call, *uses):
        setting = set_up_of(model)
        if setting is not None and (has_modes or callee(setting) not in ("eval", "train")):
            line = segment(setting, {model: plain})
            change.edits.append(ops.Insert(statement_of(model), line, after=model is compiling.call, runs=False))
    if has_modes and any(map(_is_handed_on, uses)):
        change.edits.append(_copy_modes(request, compiling.name, plain))


def _is_compiled_already(request: Request, change: Change, compiling: Compiling) -> str:
    """Return the test that ``model = torch.jit.script(model)`` needs if an earlier cell has made the plain model."""
    assert compiling.plain is not None
    program, name, use = request.program, compiling.name, without_set_up(compiling.plain)
    earlier = program.binding(name, use) if ast.unparse(use) == name else None
    if earlier is None or document_of(earlier) is document_of(use) or not _is_module(request):
        return ""
    if compiling.is_torchscript:
        return f"isinstance({name}, {change.name(program, 'torch', use)}.jit.ScriptModule)"
    return f'hasattr({name}, "_orig_mod")'


def _is_handed_on(use: ast.Name) -> bool:
    """Whether other code gets the model, or one of its layers, and so may call its ``eval()``."""
    above = parent(use)
    if isinstance(above, ast.Attribute):
        return above.attr in ("apply", "modules", "named_modules", "children", "named_children")
    if isinstance(above, ast.Call):
        return above.func is not use and callee(above) not in ("print", "type", "isinstance", "save")
    return not isinstance(above, ast.Expr)


def _copy_modes(request: Request, name: str, plain: str) -> ops.Insert:
    at = request.tracer.call
    statement = statement_of(at) if at is not None and scopes.owner_of(name, at) else request.crossing_statement()
    layer, path = (request.program.fresh(word, (word, "modes"), statement) for word in ("layer", "path"))
    loop = f"for {path}, {layer} in {name}.named_modules():  # the same eval() or train() for both"
    return ops.Insert(statement, f"{loop}\n    {plain}.get_submodule({path}).training = {layer}.training", runs=False)


def _keep_examples(program: Program, change: Change, compiling: Compiling) -> Compiling:
    """Leave the example for a trace where it is made. In the function, it would shift the random numbers of both."""
    kept: dict[ast.AST, str] = {}
    for example in compiling.examples():
        _require_keepable(compiling, example)
        kept[example] = variable = program.fresh("example", (example, "example"), compiling.binding)
        line = f"{variable} = {compiling.source_of(example)}"
        change.edits += [ops.Insert(compiling.statement, line, runs=False), ops.Replace(example, variable)]
    return replace(compiling, kept=kept)


def _bind_plain(program: Program, change: Change, compiling: Compiling, plain: str) -> None:
    """Give the kernel the new variables, so that the model's cell need not run again."""
    assert compiling.plain is not None
    make = "None"
    if compiling.is_torchscript:
        steps = statements_behind(program, layers := without_set_up(compiling.plain))
        if steps is None:
            return
        if "torch.jit.freeze" in compiling.compilers and (steps or isinstance(layers, ast.Call)):
            raise CannotFixError(f"`{compiling.name}` is frozen, and the model that had its weights is gone")
        make = f"lambda: _objects.made({[*map(segment, steps)]!r}, {expression(layers)!r})"
    change.carry(f'_objects.bind("{plain}", _objects.eager({compiling.name}, {make}))')
    for example in compiling.examples():  # the kernel has drawn it once already, so making it again must draw nothing
        names = sorted({use.id for use in free_names(example)})
        value = f"_objects.without_draws({compiling.source_of(example)!r}, {names!r})"
        change.live.append(f'_objects.bind("{compiling.kept[example]}", {value})')


def _require_keepable(compiling: Compiling, example: ast.expr) -> None:
    name = compiling.name
    calls = find(example, ast.Call)
    takes_item = any(callee(call) == "next" and call.args and not callee(call.args[0]) for call in calls)
    takes_item = takes_item or any(callee(call) in ("pop", "popleft", "read", "readline") for call in calls)
    is_replaced = compiling.plain is not None and ast.unparse(without_set_up(compiling.plain)) != name
    reads_old_model = is_replaced and any(use.id == name for use in free_names(example))
    if takes_item or reads_old_model:
        raise CannotFixError(f"the example for `{name}` cannot be made again; give it a variable of its own first")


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
        return text
    comment = f"# As `{name}` does, it shares the weights of `{segment(source)}`, but not its eval() and train()."
    weights = program.fresh("same_weights", (compiling.binding, "weights"), compiling.binding)
    tensors = f"{segment(source)}.state_dict(keep_vars=True).values()"
    line = f"{comment}\n{weights} = {{id(tensor): tensor for tensor in {tensors}}}"
    change.edits.append(ops.Insert(compiling.statement, line, runs=False))
    return f"{change.name(program, 'copy', plain)}.deepcopy({text}, {weights})"


def _is_module(request: Request) -> bool:
    return request.blamed.is_a("torch.nn.modules.module.Module")


def _use_inside(program: Program, change: Change, function: _Code, uses: list[ast.Name], compiled: str) -> None:
    name = uses[0].id
    if isinstance(function, ast.Lambda):
        change.edits += [ops.Replace(use, compiled) for use in uses]
        return
    local = name
    if name not in locals_of(function):
        local = program.fresh(f"compiled_{name}", (name, "compiled"), function)
        change.edits += [ops.Replace(use, local) for use in uses]
    first = next(item for item in function.body if any(inside(use, item) for use in uses))
    change.edits.append(ops.Insert(first, f"{local} = {compiled}"))


def _compiled(request: Request, change: Change, compiling: Compiling, function: _Code, name: str, *, once: bool) -> str:
    """Return the source that compiles a variable. A generator runs once, and any other function asks a new cache."""
    program, model = request.program, compiling.name
    is_hidden = any(use.id in locals_of(function) for use in compiling.inputs())
    if once and scopes.is_generator(function) and request.site.does.takes_generator and not is_hidden:
        return compiling.of(name)
    getter = program.fresh(f"compile_{model}", (compiling.binding, "getter"), function)
    has_local_example = bool(compiling.kept and function_of(compiling.binding))
    if has_local_example or any(scopes.owner_of(use.id, use) for use in compiling.inputs()):
        place = statement_of(function)
    else:
        users = [top_statement(use) for use in program.uses(model, compiling.statement) if function_of(use)]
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
            f"After changing the layers, attributes or device of `{name}`, call `{getter}.cache_clear()`."
        )
    head = f"@{change.name(program, 'functools', place)}.lru_cache(maxsize=1)\ndef {getter}({parameters}):\n"
    change.edits.append(ops.Insert(place, head + indent(f'"""Compile again only when {reason}."""\n{body}')))
    change.title = change.title.removesuffix(_ONCE) + _ONCE
    return f"{getter}({arguments})"
