"""Globals that cannot be sent to a worker, and the script's statements with which it makes them itself."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from ipython_pickleviz.known.record import HANDLE
from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.recipe import Recipe, recipe_for, require_unchanged
from ipython_pickleviz.repair.inference.workers import is_final
from ipython_pickleviz.repair.syntax.classes import is_blank
from ipython_pickleviz.repair.syntax.document import (
    ancestors,
    document_of,
    find,
    inside,
    is_guard,
    is_guarded,
    parent,
    segment,
    statement_of,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import callee, free_names, global_names, value_of
from ipython_pickleviz.report.facts import Problem

_MAKE_VIEWS = {"frombuffer", "as_array", "ndarray", "reshape", "view"}


@dataclass(frozen=True)
class Remade:
    """How a worker makes one global."""

    names: list[str]
    """The global, and those that are made on the way to it."""
    lines: list[str]
    inputs: list[ast.Name]
    """The variables that the lines read."""
    globals_read: list[str] = field(default_factory=list)
    """The variables that are read by the functions which the lines call."""
    only_if_spawned: bool = False
    """True if a forked worker has to keep the one that it inherits."""
    note: str = ""


def cannot_be_sent(problem: Problem) -> bool:
    """Whether a global holds a handle or a module, or an array over shared memory, which pickle would copy."""
    thing = problem.blamed
    is_handle = known(thing.bases).rule == HANDLE and not thing.is_a("_io.StringIO", "_io.BytesIO")
    return is_handle or thing.kind == "module" or problem.culprit.details.shared == "view"


def remade(program: Program, problem: Problem, call: ast.Call) -> Remade:
    """Return how the workers that this call starts make a global which `cannot_be_sent`."""
    name = problem.culprit.details.variable
    if problem.culprit.details.shared == "view":
        return _view(program, name, call)
    bindings = [node for node in program.bindings(name, document_of(call).tree) if not is_blank(value_of(node))]
    is_own = problem.culprit.details.module == program.module_names.get(document_of(call).key, "__main__")
    if not is_own or not bindings or not isinstance(binding := bindings[-1], ast.Name):
        raise CannotFixError(f"`{name}` cannot be sent; make it in each worker")
    if len(bindings) > 1 and not is_final(program, name, call, ignore_hooks=True):
        raise CannotFixError(f"`{name}` cannot be sent, and is assigned more than once; make it in each worker")
    recipe = recipe_for(program, binding)
    if is_module := problem.blamed.kind == "module":
        _complete_module(program, recipe, binding)
    _require_the_same(program, recipe, problem, binding, call)

    functions = (program.called(inner) for node in recipe.nodes for inner in effects.calls_in(program, node))
    read_by_functions = [use for function in filter(None, functions) for use in global_names(function)]
    inputs, globals_read = (_lacked(program, uses, call) for uses in (recipe.inputs(program), read_by_functions))
    require_unchanged(program, [*inputs, *globals_read], name)
    note = f"Each worker opens `{name}` anew, and sees only what was saved."
    return Remade(
        [target.id for target in recipe.targets if isinstance(target, ast.Name)],
        recipe.lines(),
        inputs,
        [use.id for use in globals_read],
        only_if_spawned=is_module or bool(known(problem.blamed.bases).opens_once),
        note=" ".join([f"Each spawned worker loads `{name}` anew." if is_module else note, *recipe.notes]),
    )


def _complete_module(program: Program, recipe: Recipe, binding: ast.Name) -> None:
    """Add the statements that register and run a module from a path. Refuse one that is changed in other ways."""
    block = parent(statement_of(binding))
    for use in program.uses(binding.id, binding):
        statement = statement_of(use)
        is_entry = isinstance(statement, ast.Assign) and segment(statement).startswith("sys.modules[")
        if (is_entry or callee(parent(use)) == "exec_module") and parent(statement) is block:
            recipe.steps.append(statement)
        elif effects.changes(use) and not recipe.makes(use):
            raise CannotFixError(f"`{binding.id}` is a module that is changed here; pass its values to the workers")
    recipe.steps.sort(key=lambda step: program.order(step[1] if isinstance(step, tuple) else step))


def _require_the_same(program: Program, recipe: Recipe, problem: Problem, binding: ast.Name, call: ast.Call) -> None:
    """Refuse where the statements would give a worker something else than the variable holds, or would do harm."""
    traits = problem.blamed.traits
    source = " ".join(ast.unparse(inner) for node in recipe.nodes for inner in effects.calls_in(program, node))
    has_file = effects.opens(program, value_of(binding)) and "mmap(-1" not in source
    choices = (node for node in ancestors(binding) if isinstance(node, (ast.If, ast.Try)) and not is_guard(node))
    reasons = {
        "was not opened from a file": not has_file and problem.blamed.kind != "module",
        "holds what was not saved": traits.uncommitted,
        "has been read from": traits.started,
        "is set up elsewhere": any(word not in source.lower() for word in traits.set_up),
        "is made only under a condition": any(not inside(call, node) and not recipe.makes(node) for node in choices),
        "writes files": recipe.swaps or any(effects.WRITES in effects.side_effects(program, it) for it in recipe.nodes),
        "is made at random": any(effects.is_random(program, node) for node in recipe.nodes),
        "was made in another folder": effects.changes_folder(program, binding),
    }
    for reason, holds in reasons.items():
        if holds:
            raise CannotFixError(f"`{binding.id}` cannot be sent, and a worker cannot make it again, since it {reason}")


def _lacked(program: Program, uses: list[ast.Name], call: ast.Call) -> list[ast.Name]:
    """Return those uses whose variables a worker must be sent, because its import of the file does not set them."""
    lacked = []
    for use in uses:
        bindings = program.bindings(use.id, use)
        if not any(map(is_guarded, bindings)) and (not bindings or _is_imported_with_the_file(program, use)):
            continue
        if bindings != program.bindings(use.id, call) or not isinstance(bindings[-1], (ast.Name, ast.arg)):
            raise CannotFixError(f"a worker would need `{use.id}` to make what it cannot be sent, and cannot get it")
        lacked.append(use)
    return lacked


def _is_imported_with_the_file(program: Program, use: ast.Name) -> bool:
    is_global = program.bindings(use.id, use) == program.bindings(use.id, document_of(use).tree)
    return is_global and effects.is_static(program, use.id, use)


def _view(program: Program, name: str, at: ast.Call) -> Remade:
    """A worker is sent the shared memory, and lays the array over it."""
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
    is_settled = all(len(program.bindings(use.id, use)) < 2 for use in inputs)
    if not is_straight or not is_settled or not calls & _MAKE_VIEWS or calls - _MAKE_VIEWS - {"get_obj", "len"}:
        raise CannotFixError(
            f"a worker would get a private copy of `{name}`; give it the shared memory, and make the array from that"
        )
    lines = [segment(step) for step in sorted(set(steps), key=program.order)]
    return Remade([name], lines, _lacked(program, inputs, at))


def _holds_view(program: Program, use: ast.Name) -> bool:
    return any(callee(value_of(node)) in _MAKE_VIEWS for node in program.bindings(use.id, use))
