"""Give a function that travels as code the few values that it reads, in place of the object that holds them."""

from __future__ import annotations

import ast
from keyword import iskeyword

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import parent, segment
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    free_names,
    function_of,
    locals_of,
    names_in,
    signature_with,
)
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.facts import Thing


@fixer("bind-only-values")
def take_only_values(request: Request) -> Change | None:
    """Bind ``config.size`` or ``config["size"]`` as a default, so that ``config`` stays behind."""
    chain = request.chain
    index = next((i for i in range(request.index - 1, 0, -1) if chain[i].step.kind in ("global", "closure")), None)
    function = request.tracer.function(index - 1) if index else None
    if index is None or function is None or (request.by_name and not request.can_share) or function.args.kwarg:
        return None
    name = str(chain[index].step.key)
    uses = [use for use in free_names(function) if use.id == name]
    reads = dict(filter(None, (_read(chain[index], use) for use in uses)))
    if not uses or len(reads) < len(uses) or chain[index + 1].step.key in reads.values():
        return None
    if chain[index + 1].step.key is None or not _is_settled(request, uses[0], function):
        return None
    taken = names_in(function)
    swaps: dict[ast.AST, str] = {node: unused(key, taken) for node, key in reads.items()}
    given = {swaps[node]: segment(node) for node in reads}
    label = f"`{function.name}`" if isinstance(function, Function) else "the lambda"
    change = Change(f"Give {label} only {listed(given.values())}, not all of `{name}`")
    change.notes.append(f"It keeps the values that `{name}` holds when the function is defined.")
    if isinstance(function, ast.Lambda):
        text = f"lambda {signature_with(function, given)}: {segment(function.body, swaps)}"
        change.edits.append(ops.Replace(function, text))
    else:
        change.edits += [ops.AddParameter(function, key, value) for key, value in given.items()]
        change.edits += [ops.Replace(node, swaps[node]) for node in reads]
    return change.carry()


@fixer("pass-only-values")
def pass_only_values(request: Request) -> Change | None:
    """In ``fn_kwargs`` or ``gen_kwargs``, pass the entries that the function reads in place of all of them."""
    chain, call, program = request.chain, request.tracer.call, request.program
    if request.culprit.argument not in ("gen_kwargs", "fn_kwargs") or request.index < 2 or not call or not call.args:
        return None
    function, value = program.resolve(call.args[0]), next(iter(request.tracer.trail(1)), None)
    if not isinstance(function, Function) or not isinstance(value, (ast.Name, ast.Attribute)):
        return None
    bindings = locals_of(function).get(str(chain[1].step.key), [])
    uses = program.uses(str(chain[1].step.key), function.body[0]) if len(bindings) == 1 else []
    reads = dict(filter(None, (_read(chain[1], use) for use in uses)))
    if not uses or len(reads) < len(uses) or chain[2].step.key in (None, *reads.values()):
        return None
    whole, keys = segment(value), dict.fromkeys(reads.values())
    change = Change(f"Pass `{function.name}` only the {listed(keys)} of `{whole}`")
    change.notes.append(f"If `{function.name}` comes to read more of `{whole}`, that must be passed too.")
    if all(isinstance(node, ast.Subscript) for node in reads):
        text = "{" + ", ".join(f'"{key}": {whole}["{key}"]' for key in keys) + "}"
    elif all(isinstance(node, ast.Attribute) for node in reads):
        values = ", ".join(f"{key}={whole}.{key}" for key in keys)
        text = f"{change.name(program, 'types:SimpleNamespace', value)}({values})"
    else:
        return None
    change.edits.append(ops.Replace(value, text))
    return change


def _read(holder: Thing, use: ast.Name) -> tuple[ast.expr, str] | None:
    """Return the expression that reads one stored value through this use, and the value's key."""
    above = parent(use)
    stored = holder.traits.attributes
    if isinstance(above, ast.Attribute) and isinstance(above.ctx, ast.Load):
        return (above, above.attr) if above.attr in stored and above.attr[:2] != "__" else None
    if not isinstance(above, ast.Subscript) or not isinstance(above.ctx, ast.Load):
        return None
    key = above.slice.value if isinstance(above.slice, ast.Constant) else None
    return (above, key) if isinstance(key, str) and key.isidentifier() and not iskeyword(key) else None


def _is_settled(request: Request, use: ast.Name, function: Function | ast.Lambda) -> bool:
    """Whether the variable and its object are complete by the time the function is defined."""
    program = request.program
    if classes.is_self(use):
        return not classes.in_constructor(function)
    changes = [item for item in effects.mutations(program, use.id, use) if function_of(item) is function_of(function)]
    bindings = program.bindings(use.id, use)
    return bool(bindings) and all(program.order(node) < program.order(function) for node in [*bindings, *changes])
