"""Write the ``initializer`` or ``worker_init_fn`` that sets globals in each worker."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, AddParameter, Insert, Replace, Wrap, prepend
from ipython_pickleviz.repair.inference.remaking import Remade
from ipython_pickleviz.repair.syntax.document import enclosing, indent, outermost, segment
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import keyword, owner_of


@dataclass(frozen=True)
class Values:
    """What a worker is given, and what it does with that."""

    parameters: dict[str, str]
    """The name of the parameter for each expression that is sent."""
    body: str
    names: frozenset[str]
    """The names that the parameters and the body take."""
    scopes: dict[str, ast.AST | None]
    """For each variable that is sent only to make another, the function to which it is local, if any."""

    @property
    def sent(self) -> list[str]:
        return list(self.parameters)


def values_for(targets: Sequence[str], made: Sequence[Remade]) -> Values:
    """A worker is sent the ``targets``, and what it needs in order to make the other globals itself."""
    targets = list(dict.fromkeys([*targets, *(name for item in made for name in item.globals_read)]))
    own = [name for item in made for name in item.names]
    lines = _making(made)
    mentioned = (node.id for line in lines for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name))
    taken = {*(target.partition(".")[0] for target in targets), *mentioned}
    parameters: dict[str, str] = {}
    for target in targets:  # a parameter cannot have the name of the global that it sets
        word = target.rpartition(".")[2].lower()
        parameters[target] = unused(f"{word}_" if word in taken else word, taken | set(parameters.values()))
    lines[:0] = [f"{target} = {parameter}" for target, parameter in parameters.items()]
    if bare := [name for name in dict.fromkeys([*targets, *own]) if "." not in name]:
        lines.insert(0, f"global {', '.join(bare)}")
    inputs = {use.id: owner_of(use.id, use) for item in made for use in item.inputs if use.id not in own}
    parameters |= {name: name for name in inputs if name not in parameters}
    return Values(parameters, "\n".join(lines), frozenset({*taken, *parameters.values()}), inputs)


def _making(made: Sequence[Remade]) -> list[str]:
    """Return the lines that make these globals. Two that come from one file open it once."""
    always = list(dict.fromkeys(line for item in made if not item.only_if_spawned for line in item.lines))
    inherited = [item for item in made if item.only_if_spawned]
    if not inherited:
        return always
    lines = dict.fromkeys(line for item in inherited for line in item.lines)
    test = f'if globals().get("{inherited[0].names[0]}") is None:  # a forked worker keeps that of its parent'
    return [*always, f"{test}\n" + indent("\n".join(lines))]


def add(program: Program, change: Change, calls: Sequence[ast.Call], hook: str, values: Values) -> None:
    """Write a function, and give it to these pools or loaders."""
    name, sent = program.fresh("init_worker", (hook, values.body), calls[0]), values.sent
    parameters = [*values.parameters.values(), *(["worker_id"] if hook == "worker_init_fn" else [])]
    about = '"""Give a worker these variables. One that is spawned does not inherit them."""'
    text = f"def {name}({', '.join(parameters)}):\n" + indent(f"{about}\n{values.body}")
    change.edits.append(Insert(outermost(min(calls, key=program.order)), text))
    for call in calls:
        if hook == "initializer":
            change.edits.append(AddArgument(call, hook, name))
            if sent:
                packed = f"({sent[0]},)" if len(sent) == 1 else f"({', '.join(sent)})"
                change.edits.append(AddArgument(call, "initargs", packed))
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
    change.edits.append(Wrap(target, f"{partial}({', '.join([name, *values.sent])}, ", ")"))


def extend(program: Program, change: Change, hook: ast.expr, values: Values) -> None:
    """Have the function that the workers run first already set the globals too."""
    function = program.resolve(hook)
    assert isinstance(function, ast.FunctionDef)
    change.edits += [AddParameter(function, name, leading=True) for name in reversed(values.parameters.values())]
    change.edits.append(prepend(function, values.body))
    if not values.sent:
        return
    for use in program.uses(function.name, function):
        call = enclosing(use, ast.Call)
        given = keyword(call, "initargs") if call else None
        if isinstance(given, (ast.Tuple, ast.List)) and given.elts:
            change.edits.append(Replace(given, f"({', '.join([*values.sent, *map(segment, given.elts)])})"))
        else:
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
