"""Write the ``initializer`` or ``worker_init_fn`` that sets globals in each worker."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, AddParameter, Insert, Wrap, prepend
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax.classes import is_blank
from ipython_pickleviz.repair.syntax.document import document_of, find, indent, outermost, parent, segment, statement_of
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import callee, free_names, owner_of, value_of

_MAKE_VIEWS = {"frombuffer", "as_array", "ndarray", "reshape", "view"}


@dataclass(frozen=True)
class Values:
    """What a worker is given, and what it does with that."""

    parameters: dict[str, str]
    """The name of the parameter for each expression that is sent."""
    body: str
    names: frozenset[str]
    """The names that the parameters and the body take."""

    @property
    def sent(self) -> list[str]:
        return list(self.parameters)


def values_for(program: Program, targets: Sequence[str], views: Sequence[str], at: ast.AST) -> Values:
    """``views`` are those of the targets that are arrays over shared memory. A worker is sent the memory instead."""
    steps = sorted({step for name in views for step in _making(program, name, at)}, key=program.order)
    uses = [use for step in steps for use in free_names(step)]
    memory = [use.id for use in uses if _is_variable(program, use) and not _holds_view(program, use)]
    plain = [target for target in targets if target not in views]
    taken = {target.partition(".")[0] for target in targets} | {use.id for use in uses}
    parameters: dict[str, str] = {}
    for target in plain:  # a parameter cannot have the name of the global that it sets
        word = target.rpartition(".")[2].lower()
        parameters[target] = unused(f"{word}_" if word in taken else word, taken | set(parameters.values()))
    bare = [target for target in targets if "." not in target]
    lines = [f"global {', '.join(bare)}"] if bare else []
    lines += [f"{target} = {parameters[target]}" for target in plain]
    lines += map(segment, steps)
    parameters |= {name: name for name in memory if name not in parameters}
    return Values(parameters, "\n".join(lines), frozenset({*taken, *parameters.values()}))


def _is_variable(program: Program, use: ast.Name) -> bool:
    return isinstance(program.binding(use.id, use), ast.Name)


def _holds_view(program: Program, use: ast.Name) -> bool:
    return any(callee(value_of(node)) in _MAKE_VIEWS for node in program.bindings(use.id, use))


def _making(program: Program, name: str, at: ast.AST) -> list[ast.stmt]:
    """Return the statements that lay an array over shared memory, for each worker to repeat."""
    names = [name]
    steps: list[ast.stmt] = []
    for variable in names:
        bindings = [node for node in program.bindings(variable, document_of(at).tree) if not is_blank(value_of(node))]
        steps += map(statement_of, bindings)
        uses = (use for node in bindings for use in free_names(statement_of(node)))
        names += {use.id for use in uses if _holds_view(program, use)} - set(names)
    calls = {callee(call) for step in steps for call in find(step, ast.Call)}
    inputs = [use for step in steps for use in free_names(step) if use.id not in names]
    is_straight = len({parent(step) for step in steps}) == 1 and all(isinstance(step, ast.Assign) for step in steps)
    is_reachable = all(not owner_of(use.id, use) and len(program.bindings(use.id, use)) < 2 for use in inputs)
    if not is_straight or not is_reachable or not calls & _MAKE_VIEWS or calls - _MAKE_VIEWS - {"get_obj", "len"}:
        raise CannotFixError(
            f"a worker would get a private copy of `{name}`; give it the shared memory, and make the array from that"
        )
    return steps


def add(program: Program, change: Change, calls: Sequence[ast.Call], hook: str, values: Values) -> None:
    """Write a function, and give it to these pools or loaders."""
    name, sent = program.fresh("init_worker", (hook, values.body), calls[0]), values.sent
    parameters = [*values.parameters.values(), *(["worker_id"] if hook == "worker_init_fn" else [])]
    about = '"""Give a worker these variables. One that is spawned does not inherit them."""'
    text = f"def {name}({', '.join(parameters)}):\n" + indent(f"{about}\n{values.body}")
    change.edits.append(Insert(outermost(min(calls, key=program.order)), text))
    for call in calls:
        if hook == "initializer":
            packed = f"({sent[0]},)" if len(sent) == 1 else f"({', '.join(sent)})"
            change.edits += [AddArgument(call, hook, name), AddArgument(call, "initargs", packed)]
        else:
            change.edits.append(AddArgument(call, hook, change.partial(program, name, sent, call)))


def add_to_process(program: Program, change: Change, target: ast.expr, values: Values) -> None:
    """Write a function that sets the values and then runs a process's target, and give the process that instead."""
    name = program.fresh("run_worker", ("target", values.body), target)
    function, args, kwargs = (unused(word, values.names) for word in ("target", "args", "kwargs"))
    parameters = ", ".join([*values.parameters.values(), function, "/", f"*{args}", f"**{kwargs}"])
    about = '"""Give a process these variables, and run its target. One that is spawned does not inherit them."""'
    text = f"def {name}({parameters}):\n" + indent(f"{about}\n{values.body}\n{function}(*{args}, **{kwargs})")
    partial = change.name(program, "functools:partial", target)
    change.edits.append(Insert(outermost(target), text))
    change.edits.append(Wrap(target, f"{partial}({name}, {', '.join(values.sent)}, ", ")"))


def extend(program: Program, change: Change, hook: ast.expr, values: Values) -> None:
    """Have the function that the workers run first already set the globals too."""
    function = program.resolve(hook)
    assert isinstance(function, ast.FunctionDef)
    change.edits += [AddParameter(function, name, leading=True) for name in reversed(values.parameters.values())]
    change.edits.append(prepend(function, values.body))
    for use in program.uses(function.name, function):
        partial = change.name(program, "functools:partial", use)
        change.edits.append(Wrap(use, f"{partial}(", f", {', '.join(values.sent)})"))


def late_setter(name: str, targets: list[str], *, wraps: bool) -> str:
    """Return a class that reads the values when it is pickled. A forked worker has them already."""
    joined, bare = ", ".join(targets), ", ".join(target for target in targets if "." not in target)
    given = unused("args", set(targets))
    members = ['"""Gives a spawned worker these variables, as they are when it starts."""']
    state = [f'"values": ({joined})' if len(targets) > 1 else f'"values": {joined}']
    call = [f"global {bare}"] if bare else []
    call += ['if hasattr(self, "values"):', f"    {joined} = self.values"]
    if wraps:
        members.append("def __init__(self, then):\n    self.then = then")
        state.insert(0, '"then": self.then')
        call += ["if self.then is not None:", f"    self.then(*{given})"]
    members.append(f"def __getstate__(self):\n    return {{{', '.join(state)}}}")
    members.append(f"def __call__(self, *{given}):\n" + indent("\n".join(call)))
    return f"class {name}:\n" + indent("\n\n".join(members))
