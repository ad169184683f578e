"""Classes and functions travel as names. Predict which of those a worker cannot look up."""

from __future__ import annotations

import ast
import os
import sys
import tokenize
from contextlib import suppress

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading import fresh, module_state


def predict(visit: Visit, worker: Worker, *, look_up: bool) -> None:
    """Add a load failure for each name that the worker lacks. ``look_up`` allows a fresh interpreter."""
    main = main_names(worker)
    for obj, module, name in visit.named:
        if module in origins.MAIN_NAMES and name.partition(".")[0] not in main:
            error = f"AttributeError: Can't get attribute {name!r} on <module '__main__'>"
            visit.fail(obj, "main-name", error, stage="load")
    if worker.fresh:
        _predict_imports(visit, look_up=look_up)


def main_names(worker: Worker) -> set[str]:
    """The globals of this ``__main__`` that the worker's has too."""
    namespace = reflect.instance_dict(sys.modules["__main__"])
    if not worker.fresh:
        return set(namespace if worker.main is None else worker.main)
    script = main_script()
    if not script:
        return set(worker.main or ())
    try:
        with tokenize.open(script) as file:
            tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return set(namespace) if os.path.exists(script) else set()
    guarded: set[str] = set()
    everywhere: set[str] = set()
    _collect(tree, everywhere, guarded)
    return set(namespace) - (guarded - everywhere)


def main_script() -> str:
    """The file that a spawned worker runs again to fill its ``__main__``, by the rules of ``multiprocessing``."""
    spec = reflect.instance_dict(sys.modules["__main__"]).get("__spec__")
    file = origins.module_file("__main__")
    if spec is not None:
        return "" if spec.name.rpartition(".")[2] == "__main__" else file
    return "" if os.path.splitext(os.path.basename(file))[0] == "ipython" else file


def _collect(node: ast.AST, bound: set[str], guarded: set[str]) -> None:
    """Sort the names that a module binds into those under its ``__main__`` guard and the rest."""
    if isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
        for child in node.body:
            _collect(child, guarded, guarded)
        for child in node.orelse:
            _collect(child, bound, guarded)
    elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        bound.add(node.name)
    elif isinstance(node, ast.alias):
        bound.add((node.asname or node.name).partition(".")[0])
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        bound.add(node.id)
    else:
        for inner in ast.iter_child_nodes(node):
            _collect(inner, bound, guarded)


def _predict_imports(visit: Visit, *, look_up: bool) -> None:
    named = [entry for entry in visit.named if entry[1] not in origins.MAIN_NAMES]
    modules = list(dict.fromkeys(module for _, module, _ in named))
    absent = {module for module in modules if not _can_be_found(module.partition(".")[0])}
    own = {module for module in modules if origins.module_origin(module) == "user"}
    doubtful = [entry for entry in named if entry[1] in absent or entry[1] in own]
    # A script may itself put a module in place, and its workers run it again.
    certain = not main_script()
    if not look_up:
        for obj, module, _ in doubtful:
            if module in absent:
                error = f"ModuleNotFoundError: No module named {module!r}"
                visit.fail(obj, "not-importable", error, stage="load", certain=certain)
        return
    # Importing one module may be what provides another, so for an absent one the worker's order is kept.
    changes = module_state.changes(visit) if certain else []
    wanted = [*(entry[1:] for entry in doubtful), *((change.module, change.name) for change in changes)]
    answers = fresh.look_up(wanted, modules if absent else [], visit.clock)
    for change in changes:
        if answers[change.module, change.name].digest == change.original:
            traits = {"module": change.module, "global": change.name}
            visit.fail(
                change.start, "stale-module-state", stage="load", certain=False, onward=change.way, traits=traits
            )
    for obj, module, name in doubtful:
        answer = answers[module, name]
        if answer.error:
            visit.fail(obj, "not-importable", answer.error, stage="load", certain=certain)
        elif answer.unchecked:
            visit.skip(obj, f"importing `{module}` afresh: {answer.unchecked}", limit=answer.limit)


def _can_be_found(package: str) -> bool:
    """Whether the import system would find a top-level name that is not yet in ``sys.modules``."""
    if package in sys.stdlib_module_names:
        return True
    for finder in sys.meta_path:
        with suppress(Exception):
            if finder.find_spec(package, None) is not None:
                return True
    return False
