"""Classes and functions are pickled by name. Predict which of those names a worker cannot look up."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading import fresh, module_state
from ipython_pickleviz.trial.loading.script import guarded_names, main_script, parsed


def predict(visit: Visit, worker: Worker, *, look_up: bool) -> None:
    """Add a load failure for each name that the worker lacks. ``look_up`` allows a fresh interpreter."""
    if worker.shipped is not None:
        _predict_elsewhere(visit, worker.shipped)
        return
    main = main_names(worker) | module_state.initialized(worker)
    for obj, module, name in visit.named:
        if module in origins.MAIN_NAMES and name.partition(".")[0] not in main:
            error = f"AttributeError: Can't get attribute {name!r} on <module '__main__'>"
            visit.fail(obj, "main-name", error, stage="load")
    if worker.fresh:
        _predict_imports(visit, worker, look_up=look_up)
    elif visit.job.stage == "dump" and not visit.job.asked:
        module_state.ModuleState(visit, worker).judge_by_source()


def _predict_elsewhere(visit: Visit, shipped: frozenset[str]) -> None:
    """Find the modules that a cluster's workers lack, assuming that they have the same packages installed."""
    seen = {*shipped, *origins.MAIN_NAMES}
    for obj, module, _ in visit.named:
        if (package := module.partition(".")[0]) not in seen:
            seen.add(package)
            if origins.module_origin(module) == "user" or not _can_be_found(package):
                error = f"ModuleNotFoundError: No module named {package!r}"
                visit.fail(obj, "driver-only", error, stage="load", certain=False)


def main_names(worker: Worker) -> set[str]:
    """The globals of this ``__main__`` that the worker's has too."""
    namespace = reflect.instance_dict(sys.modules["__main__"])
    if not worker.fresh:
        return set(namespace if worker.main is None else worker.main)
    script = main_script()
    if not script:
        return set(worker.main or ())
    if (tree := parsed(script)) is None:
        return set(namespace) if os.path.exists(script) else set()
    return set(namespace) - guarded_names(tree)


def _predict_imports(visit: Visit, worker: Worker, *, look_up: bool) -> None:
    named = [entry for entry in visit.named if entry[1] not in origins.MAIN_NAMES]
    modules = list(dict.fromkeys(module for _, module, _ in named))
    absent = {module for module in modules if not _can_be_found(module.partition(".")[0])}
    own = {module for module in modules if origins.module_origin(module) == "user"}
    doubtful = [entry for entry in named if entry[1] in absent or entry[1] in own]
    script = visit.job.script if look_up else ""
    # An initializer, or a script that we do not run, may itself make a module importable.
    certain = not worker.initializer and bool(script or not main_script() or not worker.runs_script)
    state = module_state.ModuleState(visit, worker)
    if not look_up:
        state.judge_by_source()
        for obj, module, _ in doubtful:
            if module in absent:
                error = f"ModuleNotFoundError: No module named {module!r}"
                visit.fail(obj, "not-importable", error, stage="load", certain=certain)
        return
    # Importing one module may provide another or change its values, so the worker's order is kept.
    imports = (*(module for module in modules if absent or module in own), *state.imported)
    set_up = fresh.SetUp(script, imports, state.ignored, state.parts)
    wanted = [*(entry[1:] for entry in doubtful), *state.wanted]
    if script and visit.job.asked:
        wanted.append(fresh.SCRIPT)
    answers = fresh.look_up(wanted, set_up, visit.clock)
    state.judge(answers, lambda again: fresh.look_up(again, set_up, visit.clock, anew=True))
    for obj, module, name in doubtful:
        answer = answers[module, name]
        if answer.error:
            visit.fail(obj, "not-importable", answer.error, stage="load", certain=certain)
        elif answer.unchecked:
            visit.skip(obj, f"importing `{module}` afresh: {answer.unchecked}", limit=answer.limit)
    for (module, _), answer in answers.items():
        if module in origins.MAIN_NAMES and answer.unchecked:
            visit.skip(visit.payload, f"running the script as a worker does: {answer.unchecked}", limit=answer.limit)
            break


def _can_be_found(package: str) -> bool:
    """Whether the import system would find a top-level name that is not yet in ``sys.modules``."""
    if package in sys.stdlib_module_names:
        return True
    for finder in sys.meta_path:
        with suppress(Exception):
            if finder.find_spec(package, fresh.worker_path() if finder is PathFinder else None) is not None:
                return True
    return False
