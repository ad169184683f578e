"""Hand spawned workers the globals that were set or changed in this process: by an attribute, argument or hook."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from pathlib import Path

from ipython_pickleviz.repair.edits import initializers
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, Import, Insert, Wrap
from ipython_pickleviz.repair.edits.parameters import give_values, take_values
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.groups import when
from ipython_pickleviz.repair.fixes.guard import under_guard
from ipython_pickleviz.repair.fixes.importable import moved
from ipython_pickleviz.repair.inference.remaking import cannot_be_sent, remade
from ipython_pickleviz.repair.inference.workers import is_called, is_final, is_ready, run_by_workers
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    ancestors,
    document_of,
    enclosing,
    find,
    inside,
    is_guarded,
    outermost,
    parent,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    callee,
    free_names,
    function_of,
    global_names,
    import_text,
    keyword,
    last_word,
    locals_of,
    owner_of,
)
from ipython_pickleviz.repair.wording import listed
from ipython_pickleviz.report.facts import Problem

_POOLS = {"Pool": 1, "ProcessPoolExecutor": 2}
"""With the position of `initializer` among their arguments."""
_SENDS_TASKS = {
    "map",
    "imap",
    "imap_unordered",
    "starmap",
    "apply",
    "submit",
    "map_async",
    "starmap_async",
    "apply_async",
}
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
    return [item for item in alike if item.rule != "unset-global" or _is_variable(request, item)]


def _is_variable(request: Request, problem: Problem) -> bool:
    """Whether it is a value, as opposed to an import or a definition, which moves above the guard."""
    script = request.tracer.main
    if problem.blamed.kind == "module" and script:
        bindings = request.program.bindings(problem.culprit.details.variable, script.tree)
        return any(isinstance(node, ast.Name) for node in bindings)
    return problem.blamed.kind in ("instance", "container")


def _begin(request: Request, lacking: Sequence[Problem]) -> Change:
    """Return a change with its notes. A manager that each worker would start again goes under the guard."""
    if any(item.blamed.step.kind == "default" for item in lacking):
        raise CannotFixError("a parameter's default holds it, and would keep the old object; pass it as an argument")
    notes = (_SHARED if item.culprit.details.shared else _COPIED for item in lacking if not _is_opened(item))
    change, script = Change("", list(dict.fromkeys(notes))), request.tracer.main
    if script and script.kind == "script":
        calls = (call for call in find(script.tree, ast.Call) if not function_of(call) and not is_guarded(call))
        if managers := [outermost(call) for call in calls if callee(call) == "Manager"]:
            change.take_in(under_guard(request.program, script, managers))
    return change


def _is_opened(problem: Problem) -> bool:
    """Whether it is a handle or a module, of which a worker needs its own."""
    return cannot_be_sent(problem) and not problem.culprit.details.shared


@fixer("pass-to-workers")
def pass_to_workers(request: Request) -> Change | None:
    """Give the script's variables to the classes and functions that read them, as attributes and arguments."""
    program, script, lacking = request.program, request.tracer.main, _lacking(request)
    names = sorted({item.culprit.details.variable for item in lacking})
    is_own = all(item.culprit.details.module == "__main__" for item in lacking)
    if script is None or script.kind != "script" or request.problem not in lacking or not is_own:
        return None
    if any(item.culprit.details.shared == "view" or item.blamed.kind == "module" for item in lacking):
        return None
    if request.is_task and any(map(cannot_be_sent, lacking)):
        return None  # tasks are pickled under fork too, where the script has worked so far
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
        if is_shared and any(callee(parent(use)) in _SENDS_TASKS for use in outer):
            return None  # a pool runs it too
        if in_method or not _has_room(definition, values):
            return None
        if not all(is_final(program, name, use) for use in outer for name in values):
            return None
        if any(program.bindings(name, use) != program.bindings(name, script.tree) for use in uses for name in values):
            return None
        try:
            take_values(program, change, definition, values)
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


def _has_room(definition: Definition, names: Sequence[str]) -> bool:
    """Whether it can take parameters of these names, each of which a class must read itself."""
    function: Definition | None = definition
    if isinstance(definition, ast.ClassDef):
        if not set(names) <= {use.id for use in free_names(definition)}:
            return False
        function = classes.method([definition], "__init__")
    return function is None or set(names).isdisjoint(locals_of(function))


def _hook(request: Request) -> tuple[ast.Call | None, str]:
    """Return the call that makes the workers, and its keyword for a function that each runs first."""
    if request.site.does.fetches_items:
        return request.tracer.call, "worker_init_fn"
    if request.site.callee == "Process" and not request.program.cells and (process := _process(request)):
        return process, "target"
    pools = [call for call in request.program.nodes(ast.Call) if callee(call) in _POOLS]
    if len(pools) > 1 and (task := request.tracer.call) is not None:
        around = (item.context_expr for above in ancestors(task) if isinstance(above, ast.With) for item in above.items)
        made = request.tracer.follow([task.func.value] if isinstance(task.func, ast.Attribute) else [])
        pools = [call for call in pools if call in made] or [call for call in around if call in pools]
    return pools[0] if request.is_task and len(pools) == 1 else None, "initializer"


def _process(request: Request) -> ast.Call | None:
    """Return the call that makes the `Process`, if the source shows which one it is."""
    name = request.chain[0].definition.qualname
    calls = (call for call in request.program.nodes(ast.Call) if callee(call) == "Process")
    found = [call for call in calls if (target := keyword(call, "target")) and last_word(target) == name]
    if request.tracer.call in found:
        return request.tracer.call
    return found[0] if len(found) == 1 else None


def _given_hook(call: ast.Call, hook: str) -> ast.expr | None:
    by_position = call.args[_POOLS[callee(call)] :] if callee(call) in _POOLS else []
    return keyword(call, hook) or next(iter(by_position), None)


@fixer("set-in-workers")
def set_in_workers(request: Request) -> Change | None:
    """Set the values again in a ``worker_init_fn`` or an ``initializer``, or ahead of a process's ``target``."""
    (call, hook), program, lacking = _hook(request), request.program, _lacking(request)
    if call is None or _has_hidden_arguments(call) or request.problem not in lacking:
        return None
    if hook == "worker_init_fn" and any(item.culprit.details.read_while_loading for item in lacking):
        raise CannotFixError("`__setstate__` reads it before any `worker_init_fn` runs; put the value into the state")
    changed = sorted({(item.culprit.details.module, item.culprit.details.variable) for item in lacking})
    own = program.module_names.get(document_of(call).key, "__main__")
    if own != "__main__" and any(module == "__main__" for module, _ in changed):
        return None
    change, at = _begin(request, lacking), outermost(call)
    targets = [name if module == own else f"{_spell(request, change, module, at)}.{name}" for module, name in changed]
    shown = [name if module == own else f"{module}.{name}" for module, name in changed]
    change.title = f"Set {listed(shown)} in each worker too"
    # A database in memory cannot be opened again. It is passed on, and the next round has it copied.
    own_ones = (item for item in lacking if cannot_be_sent(item) and not item.blamed.traits.in_memory)
    made = {item.culprit.details.variable: remade(program, item, call) for item in own_ones}
    change.notes += [item.note for item in made.values() if item.note]
    values = initializers.values_for([target for target in targets if target not in made], list(made.values()))
    earlier = _given_hook(call, hook)
    if hook == "target":
        if earlier is None or not _can_pass(program, call, values):
            return None
        initializers.add_to_process(program, change, earlier, values)
        return change
    if not program.cells and _can_pass(program, call, values):
        if earlier is None:
            initializers.add(program, change, [call, *_alike(request, call, hook, values)], hook, values)
            return change
        if _is_only_a_hook(program, earlier, hook, values):
            initializers.extend(program, change, earlier, values)
            return change
    if made:
        raise CannotFixError(f"`{min(made)}` cannot be sent; make it in the `{hook}`")
    name = program.fresh("SetUpWorker", (*targets, earlier is None), call)
    change.edits.append(Insert(at, initializers.late_setter(name, targets, wraps=earlier is not None)))
    change.edits.append(Wrap(earlier, f"{name}(", ")") if earlier else AddArgument(call, hook, f"{name}()"))
    if program.cells:
        change.export(name, call)
    return change


def _spell(request: Request, change: Change, module: str, at: ast.AST) -> str:
    """Return an expression for a module. One from another folder may not be importable yet at the top of a script."""
    program, script, plain = request.program, request.tracer.main, Change("")
    spelling, source = plain.name(program, module, at), program.module(module)
    if plain.edits and source and script and script.kind == "script":
        beside = Path(script.key).parent.joinpath(*module.split("."))
        if Path(source.key) not in (beside.with_suffix(".py"), beside / "__init__.py"):
            note = f"The edit names `{module}`, which this run loaded. If another run loads another file, name that."
            change.take_in(Change("", [note]))
            return f'{change.name(program, "importlib:import_module", at)}("{module}")'
    change.edits += plain.edits
    return spelling


def _has_hidden_arguments(call: ast.Call) -> bool:
    return any(item.arg is None for item in call.keywords) or any(isinstance(item, ast.Starred) for item in call.args)


def _can_pass(program: Program, call: ast.Call, values: initializers.Values) -> bool:
    """Whether the call can be given the values as they are when it runs."""
    for name in values.sent:
        scope = owner_of(name.partition(".")[0], call)
        if scope is not values.scopes.get(name):
            return False
        if not scope and not is_ready(program, name, call):
            return False
    return True


def _is_only_a_hook(program: Program, given: ast.expr, hook: str, values: initializers.Values) -> bool:
    """Whether it names a function of this file that nothing calls but workers, so that it can take more values."""
    function = program.resolve(given)
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return False
    if parent(function) is not document_of(given).tree or not values.names.isdisjoint(locals_of(function)):
        return False
    calls = {use: enclosing(use, ast.Call) for use in program.uses(function.name, function)}
    return all(
        call and _given_hook(call, hook) is use and _can_pass(program, call, values) for use, call in calls.items()
    )


def _alike(request: Request, call: ast.Call, hook: str, values: initializers.Values) -> list[ast.Call]:
    """Return the script's other loaders or pools that run the same code, such as the loader for validation."""
    first = request.chain[0].definition.qualname.partition(".")[0]

    def runs_it(other: ast.Call) -> bool:
        block = parent(parent(other) or other)
        if hook == "initializer":
            return isinstance(block, ast.With) and any(use.id == first for use in find(block, ast.Name))
        return any(callee(node) == first for node in request.tracer.follow(other.args[:1]))

    others = (item for item in find(document_of(call).tree, ast.Call) if callee(item) == callee(call))
    free = (
        item for item in others if item is not call and not (_has_hidden_arguments(item) or _given_hook(item, hook))
    )
    ready = (item for item in free if all(is_final(request.program, name, item) for name in values.sent))
    return [item for item in ready if runs_it(item) and _can_pass(request.program, item, values)]


def _prefers_hook(request: Request) -> bool:
    """A pool pickles its function for every task, and a handle is better opened in the worker than passed to it."""
    return request.is_task or any(map(cannot_be_sent, _lacking(request)))


HAND_OVER = (
    *when(lambda request: not _prefers_hook(request), pass_to_workers),
    set_in_workers,
    *when(_prefers_hook, pass_to_workers),
)
