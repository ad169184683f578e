"""Say which fixes each rule proposes, best first, and ask for them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.model import Fix, Repair
from ipython_pickleviz.rules.rule import is_users

if TYPE_CHECKING:
    from ipython_pickleviz.repair.request import Fixer

_MAX_PROBLEMS = 40


def propose(problems: Sequence[Problem], workspace: Workspace) -> tuple[list[tuple[Fix, ...]], Repair | None]:
    """Return the fixes of each problem, best first, and the repair that composes the best of them."""
    if any(problem.culprit.stage != "cost" and _has_source(problem, workspace) for problem in problems):
        try:
            from ipython_pickleviz.repair.offers import Offers

            fixers = [_fixers(problem) if index < _MAX_PROBLEMS else () for index, problem in enumerate(problems)]
            offers = Offers(problems, fixers, workspace)
            return offers.fixes, offers.repair()
        except Exception:
            if os.environ.get("PICKLEVIZ_STRICT") == "1":
                raise
    return [() for _ in problems], None


def _has_source(problem: Problem, workspace: Workspace) -> bool:
    """Whether there is a cell, or a file of the user's behind the call or its objects."""
    site = problem.site
    in_files = any(place.file.endswith(".py") for place in (*site.stack, *site.built_at))
    return bool(workspace.cells) or in_files or any(map(is_users, problem.culprit.chain))


def _fixers(problem: Problem) -> tuple[Fixer, ...]:
    from ipython_pickleviz.repair.fixes import (
        arguments,
        compiled,
        depth,
        dynamic,
        importable,
        inside,
        items,
        iterators,
        lazy,
        library,
        loading,
        local,
        methods,
        module_state,
        narrowing,
        paths,
        rebuild,
        sharing,
        stability,
        tensors,
        tuples,
    )

    if problem.culprit.traits.get("file_gone"):  # the cells that last ran are not what the notebook holds
        return ()
    narrowed = (narrowing.take_only_values, narrowing.pass_only_values)
    moved_in = (inside.move_inside, inside.move_argument_inside)
    own: tuple[Fixer, ...] = (items.plain_item, *narrowed, rebuild.rebuild_attribute, *moved_in)
    foreign = (library.register_reducer, library.subclass, library.remake, iterators.fresh_copy, lazy.leave_behind)
    remade = (*own, *foreign)
    named = (dynamic.name_after_variable, dynamic.make_at_top, dynamic.name_at_call, local.rebuild_by_factory)
    renewed = (importable.remake_after_reload, importable.renew, importable.own_name, local.lift_definition)
    ordered = (loading.attributes_first, loading.hashable_first, loading.bypass_setattr)
    constructed = (loading.complete_reduce, loading.bypass_constructor, library.subclass)
    lazy_tuples = (tuples.make_on_demand, tuples.convert_rows)
    undragged = (importable.move_to_module,) if problem.culprit.cause == "main-name" else (lazy.leave_behind, *remade)
    by_rule: dict[str, tuple[Fixer, ...]] = {
        "lambda": (local.name_lambda, *remade),
        "local-definition": (local.wrap_decorated, local.lift_definition, *named, *remade),
        "notebook-definition": (importable.move_to_module, paths.import_after_run),
        "not-importable": (paths.extend_path, paths.load_by_own_name),
        "stale-name": (*renewed, dynamic.name_wrapper, paths.load_by_own_name, *named, *own),
        "dynamic-class": (paths.load_by_own_name, *named, *lazy_tuples, dynamic.plain_config, *remade),
        "generator": (
            iterators.pass_function,
            iterators.collect_results,
            iterators.keep_position,
            *_for_generator(problem, own, iterators.materialise),
            iterators.fresh_copy,
            library.subclass,
            library.remake,
            lazy.leave_behind,
        ),
        "dict-view": (iterators.list_view, library.register_reducer),
        "concurrency": (sharing.use_manager, *remade),
        "wrong-context": (sharing.use_workers_context, sharing.use_manager),
        "compiled-model": (compiled.compile_whole_model, *remade),
        "tensor-graph": (tensors.detach, tensors.without_graph, tensors.detach_in_place, lazy.leave_behind),
        "temporary-tensor": (tensors.share_by_file,),
        "too-many-tensors": (tensors.share_by_file,),
        "bound-method": (methods.detach_method, *undragged),
        "missing-global": (arguments.pass_globals,),
        "too-deep": (loading.guard_getattr, depth.raise_limit),
        "fails-to-rebuild": (loading.guard_getattr, methods.findable_method, *ordered, *constructed),
        "bad-hook": (loading.guard_getattr, library.subclass),
        "shared-handle": (rebuild.rebuild_attribute, inside.move_inside),
        "unstable-fingerprint": (
            stability.thaw,
            stability.sort,
            stability.seed,
            *narrowed,
            lazy.leave_behind,
            inside.move_inside,
        ),
        "stale-module-state": (module_state.set_in_workers,),
        "truncated-file": (sharing.append_to_file,),
        "large-payload": (),
        "many-objects": (),
    }
    return (*by_rule.get(problem.rule, remade), stability.fixed_fingerprint)


def _for_generator(problem: Problem, remade: tuple[Fixer, ...], materialise: Fixer) -> tuple[Fixer, ...]:
    """A generator function may stream more than fits in memory, so it is started again; an expression is listed."""
    streams = problem.blamed.traits.get("function", "<genexpr>") != "<genexpr>" and problem.culprit.stage != "return"
    return (*remade, materialise) if streams else (materialise, *remade)
