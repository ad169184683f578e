"""Hand spawned workers the globals that were set or changed in this process: by an attribute, argument or hook."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ipython_pickleviz.known.record import HANDLE
from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Import, Insert, Wrap
from ipython_pickleviz.repair.edits.parameters import give_values, take_values
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.groups import when
from ipython_pickleviz.repair.fixes.guard import under_guard
from ipython_pickleviz.repair.fixes.importable import moved
from ipython_pickleviz.repair.inference.workers import is_called, run_by_workers
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    ancestors,
    document_of,
    enclosing,
    expression,
    find,
    indent,
    inside,
    is_guarded,
    outermost,
    parent,
)
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    callee,
    free_names,
    function_of,
    global_names,
    import_text,
    keyword,
    last_word,
    owner_of,
    value_of,
)
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.facts import Problem

_POOLS = ("Pool", "ProcessPoolExecutor")
_COPIED = "Each spawned worker gets a copy, taken as it starts."
_SHARED = "Each worker is given it as it starts, and then shares it with this process."


@fixer("import-at-top")
def import_at_top(request: Request) -> Change | None:
    """For what the script imports or defines under its guard."""
    details, program, script = request.culprit.details, request.program, request.tracer.main
    bindings = program.bindings(name := details.variable, script.tree) if script else []
    if script is None or details.module != "__main__" or len(bindings) != 1:
        return None
    if isinstance(bindings[0], ast.alias):
        note = "Each worker imports it as it starts."
        return Change(f"Import `{name}` at the top", [note], [Import(script.tree, import_text(bindings[0]))])
    return moved(name, bindings[0]) if isinstance(bindings[0], Definition) else None


def _lacking(request: Request) -> list[Problem]:
    """Return the problems of all the variables that these workers lack, so that one edit hands them all over."""
    alike = [item for item in request.siblings if item.culprit.details.module and item.site == request.site]
    return [item for item in alike if item.blamed.kind in ("instance", "container") or item.rule != "unset-global"]


def _begin(request: Request, lacking: Sequence[Problem]) -> Change:
    """Return a change with its notes. A manager that each worker would start again goes under the guard."""
    if any(item.blamed.step.kind == "default" for item in lacking):
        raise CannotFixError("a parameter's default holds it, and would keep the old object; pass it as an argument")
    notes = (_SHARED if item.culprit.details.shared else _COPIED for item in lacking)
    change, script = Change("", list(dict.fromkeys(notes))), request.tracer.main
    if script and script.kind == "script":
        calls = (call for call in find(script.tree, ast.Call) if not function_of(call) and not is_guarded(call))
        if managers := [outermost(call) for call in calls if callee(call) == "Manager"]:
            change.take_in(under_guard(request.program, script, managers))
    return change


def _is_view(problem: Problem) -> bool:
    """Whether it is an array over shared memory, of which pickle would make a private copy."""
    return problem.culprit.details.shared and problem.blamed.is_a("numpy.ndarray")


def _is_settled(request: Request, name: str, at: ast.AST) -> bool:
    """Whether a variable has, at this node, the value that it will have whenever the workers start."""
    program, word = request.program, name.rpartition(".")[2]
    stores = [node for node in program.nodes(ast.Attribute) if node.attr == word and isinstance(node.ctx, ast.Store)]
    stores = [node for node in stores if not classes.is_self(node.value)] if "." in name else []
    for store in (*stores, *program.bindings(name, document_of(at).tree)):
        if document_of(store) is not document_of(at):
            return False
        if function_of(store) is function_of(at):
            is_earlier = program.bound_at(store) <= program.order(at)
        else:  # the script sets it, and then calls the function that holds the node
            statement = request.tracer.statement
            is_earlier = not function_of(store) and statement is not None and not _loops(store)
            is_earlier = is_earlier and program.bound_at(store) <= program.order(statement or at)
        if not is_earlier:
            return False
    return True


def _loops(node: ast.AST) -> bool:
    return enclosing(node, ast.For, ast.While) is not None


@fixer("pass-to-workers")
def pass_to_workers(request: Request) -> Change | None:
    """Give the script's variables to the classes and functions that read them, as attributes and arguments."""
    program, script, lacking = request.program, request.tracer.main, _lacking(request)
    names = sorted({item.culprit.details.variable for item in lacking})
    is_own = all(item.culprit.details.module == "__main__" and not _is_view(item) for item in lacking)
    if script is None or script.kind != "script" or request.problem not in lacking or not is_own:
        return None
    on_the_way = (program.definition(thing.definition) for item in lacking for thing in item.culprit.chain[:-1])
    in_workers = run_by_workers(program, script, filter(None, on_the_way))
    wanted = _takers(in_workers, names)
    if {name for values in wanted.values() for name in values} != set(names):
        return None
    is_shared = any(item.culprit.details.shared or item.blamed.definition.module == "threading" for item in lacking)
    if request.is_task and is_shared:
        return None  # a lock or a shared value can go to a worker as it starts, but not with a task
    change = _begin(request, lacking)
    for definition, values in wanted.items():
        uses = program.uses(definition.name, definition)
        outer = [use for use in uses if not any(inside(use, taker) for taker in wanted)]
        in_method = any(_is_in_method(use, in_workers) for use in uses if not _only_names_class(use, definition))
        if in_method or not all(_is_settled(request, name, use) for use in outer for name in values):
            return None
        if any(program.bindings(name, use) != program.bindings(name, script.tree) for use in uses for name in values):
            return None
        try:
            _take(program, change, definition, values)
            give_values(program, change, definition, values)
        except CannotFixError:
            return None
    change.title = f"Pass {listed(names)} to {listed([definition.name for definition in wanted])}"
    change.notes.append(f"Calls from other files need to pass {listed(names)} too.")
    return change


def _takers(in_workers: Sequence[Definition], names: Sequence[str]) -> dict[Definition, list[str]]:
    """Return the variables that each definition must take: those that it reads, and those that it passes on."""
    used = {item: {use.id for use in global_names(item) if not classes.in_constructor(use)} for item in in_workers}
    for item in in_workers:  # a constructor counts where a worker's own code calls it
        if any(item.name in words for other, words in used.items() if other is not item):
            used[item] = {use.id for use in global_names(item)}
    for _ in in_workers:
        for words in used.values():
            words.update(name for other in in_workers if other.name in words for name in used[other] & set(names))
    return {item: values for item, words in used.items() if (values := sorted(words & set(names)))}


def _is_in_method(use: ast.Name, in_workers: Sequence[Definition]) -> bool:
    return enclosing(use, ast.ClassDef) in in_workers and not classes.in_constructor(use)


def _only_names_class(use: ast.Name, definition: Definition) -> bool:
    return (
        isinstance(definition, ast.ClassDef) and not is_called(use) and callee(parent(use)) in ("super", "isinstance")
    )


def _take(program: Program, change: Change, definition: Definition, names: Sequence[str]) -> None:
    if isinstance(definition, ast.ClassDef) and not set(names) <= {use.id for use in free_names(definition)}:
        raise CannotFixError("")
    if any(owner_of(name, definition.body[0]) is definition for name in names):
        raise CannotFixError("")
    constructor = classes.method([definition], "__init__") if isinstance(definition, ast.ClassDef) else None
    if constructor and any(owner_of(name, constructor.body[0]) for name in names):
        raise CannotFixError("")
    take_values(program, change, definition, names)


def _hook(request: Request) -> tuple[ast.Call | None, str]:
    """Return the call that makes the workers, and its keyword for a function that each runs first."""
    if request.site.does.fetches_items:
        return request.tracer.call, "worker_init_fn"
    pools = [call for call in request.program.nodes(ast.Call) if callee(call) in _POOLS]
    if len(pools) > 1 and (task := request.tracer.call) is not None:
        around = (item.context_expr for above in ancestors(task) if isinstance(above, ast.With) for item in above.items)
        receiver = [task.func.value] if isinstance(task.func, ast.Attribute) else []
        made = request.tracer.follow(receiver)
        pools = [call for call in pools if call in made] or [call for call in around if call in pools]
    plain = request.is_task and len(pools) == 1 and len(pools[0].args) < 2
    return pools[0] if plain else None, "initializer"


@fixer("set-in-workers")
def set_in_workers(request: Request) -> Change | None:
    """Set the values again in a ``worker_init_fn`` or an ``initializer``."""
    (call, hook), program, lacking = _hook(request), request.program, _lacking(request)
    if call is None or any(item.arg is None for item in call.keywords) or request.problem not in lacking:
        return None
    if hook == "worker_init_fn" and any(item.culprit.details.read_while_loading for item in lacking):
        raise CannotFixError("`__setstate__` reads it before any `worker_init_fn` runs; put the value into the state")
    if handle := next((item for item in lacking if known(item.blamed.bases).rule == HANDLE), None):
        name = handle.culprit.details.variable
        raise CannotFixError(f"`{name}` is an open file or database, which cannot be sent; open it in an `{hook}`")
    changed = sorted({(item.culprit.details.module, item.culprit.details.variable) for item in lacking})
    own = program.module_names.get(document_of(call).key, "__main__")
    if own != "__main__" and any(module == "__main__" for module, _ in changed):
        return None
    change, at = _begin(request, lacking), outermost(call)
    targets = [name if module == own else f"{change.name(program, module, at)}.{name}" for module, name in changed]
    change.title = f"Set {listed(targets)} in each worker too"
    views = {item.culprit.details.variable: _view(request, item, call) for item in lacking if _is_view(item)}
    sources = (use.id for value in views.values() for use in global_names(value) if _is_variable(program, use))
    sent = list(dict.fromkeys([*(target for target in targets if target not in views), *sources]))
    calls = [call, *_alike(request, call, hook, sent)]
    if not program.cells and _takes_values(request, call, hook, sent):
        name = program.fresh("init_worker", (hook, *targets), call)
        at = outermost(min(calls, key=program.order))
        change.edits.append(Insert(at, _initializer(name, hook, targets, sent, views)))
        for item in calls:
            if hook == "initializer":
                values = f"({sent[0]},)" if len(sent) == 1 else f"({', '.join(sent)})"
                change.edits += [AddArgument(item, hook, name), AddArgument(item, "initargs", values)]
            else:
                change.edits.append(AddArgument(item, hook, change.partial(program, name, sent, item)))
        return change
    if views:
        raise CannotFixError(f"a worker would get a private copy of `{min(views)}`; make it in the `{hook}`")
    earlier, name = keyword(call, hook), program.fresh("SetUpWorker", (*targets, keyword(call, hook) is None), call)
    change.edits.append(Insert(at, _setter(name, targets, wraps=earlier is not None)))
    change.edits.append(Wrap(earlier, f"{name}(", ")") if earlier else AddArgument(call, hook, f"{name}()"))
    if program.cells:
        change.export(name, call)
    return change


def _takes_values(request: Request, call: ast.Call, hook: str, names: Sequence[str]) -> bool:
    """Whether the call can be given the values as they are when it runs. A ``Pool`` starts its workers just then."""
    is_taken = keyword(call, hook) or keyword(call, "initargs") or any(item.arg is None for item in call.keywords)
    if is_taken or any(owner_of(name.partition(".")[0], call) for name in names):
        return False
    return callee(call) == "Pool" or all(_is_settled(request, name, call) for name in names)


def _alike(request: Request, call: ast.Call, hook: str, names: Sequence[str]) -> list[ast.Call]:
    """Return the script's other loaders or pools that run the same code, such as the loader for validation."""
    program, first = request.program, request.chain[0].definition.qualname.partition(".")[0]

    def runs_it(other: ast.Call) -> bool:
        block = parent(parent(other) or other)
        if hook == "initializer":
            return isinstance(block, ast.With) and any(use.id == first for use in find(block, ast.Name))
        return any(callee(node) == first for node in request.tracer.follow(other.args[:1]))

    others = (item for item in find(document_of(call).tree, ast.Call) if callee(item) == callee(call))
    ready = (item for item in others if all(_is_settled(request, name, item) for name in names))
    fitting = (item for item in ready if hook != "initializer" or len(item.args) < 2)
    wanted = (item for item in fitting if item is not call and not program.cells and runs_it(item))
    return [item for item in wanted if _takes_values(request, item, hook, names)]


def _is_variable(program: Program, use: ast.Name) -> bool:
    return isinstance(program.binding(use.id, use), ast.Name)


def _view(request: Request, problem: Problem, call: ast.Call) -> ast.expr:
    """Return the expression that lays an array over shared memory, for each worker to repeat."""
    program, name = request.program, problem.culprit.details.variable
    values = [value_of(node) for node in program.bindings(name, document_of(call).tree)]
    values = [value for value in values if not classes.is_blank(value)]
    value = values[0] if len(values) == 1 else None
    if value is not None and free_names(value) == global_names(value):
        makers = {callee(node) for node in find(value, ast.Call)}
        is_bare = makers <= {"frombuffer", "as_array", "ndarray", "get_obj", "reshape", "view", "len"}
        held = (program.binding(use.id, use) for use in global_names(value))
        is_direct = not any(callee(value_of(node)) in ("frombuffer", "as_array", "ndarray") for node in held if node)
        if is_bare and is_direct and all(len(program.bindings(use.id, use)) < 2 for use in global_names(value)):
            return value
    raise CannotFixError(
        f"a worker would get a private copy of `{name}`; give it the shared memory, and make the array from that"
    )


def _initializer(name: str, hook: str, targets: list[str], sent: list[str], views: dict[str, ast.expr]) -> str:
    """Return a function that sets the variables. A parameter cannot have the name of the global that it sets."""
    parameters: dict[str, str] = {}
    for value in sent:
        word = last_word(ast.parse(value, mode="eval").body).lower()
        taken = {*parameters.values(), *(item.partition(".")[0] for item in (*targets, *sent) if item != value)}
        is_global = value in targets and word == value.partition(".")[0]
        parameters[value] = unused(f"{word}_" if is_global else word, taken) if value in targets else value
    lines = ['"""Give a worker these variables. One that is spawned does not inherit them."""']
    if bare := [target for target in targets if "." not in target]:
        lines.append(f"global {', '.join(bare)}")
    lines += [f"{target} = {parameters[target]}" for target in targets if target not in views]
    lines += [f"{target} = {expression(value)}" for target, value in views.items()]
    last = ["worker_id"] if hook == "worker_init_fn" else []
    return f"def {name}({', '.join([*parameters.values(), *last])}):\n" + indent("\n".join(lines))


def _setter(name: str, targets: list[str], *, wraps: bool) -> str:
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


HAND_OVER = (
    *when(lambda request: not request.is_task, pass_to_workers),
    set_in_workers,
    *when(lambda request: request.is_task, pass_to_workers),
)
"""A pool pickles its function for every task, so there an initializer is the better way."""
