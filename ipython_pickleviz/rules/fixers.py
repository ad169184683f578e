"""Which fixers each rule asks, best first."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import (
    advice,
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
    share,
    sharing,
    stability,
    tensors,
    tuples,
)
from ipython_pickleviz.repair.request import Fixer
from ipython_pickleviz.report.facts import Problem


def fixers_for(problem: Problem) -> tuple[Fixer, ...]:
    if advice.is_pointer(problem):
        return advice.explain_pointer, lazy.leave_behind
    narrowed = (narrowing.take_only_values, narrowing.pass_only_values)
    moved_in = (inside.move_inside, inside.move_argument_inside)
    own: tuple[Fixer, ...] = (items.plain_item, *narrowed, rebuild.rebuild_attribute, *moved_in)
    foreign = (library.register_reducer, library.subclass, library.remake, iterators.fresh_copy, lazy.leave_behind)
    remade = (*own, *foreign)
    named = (dynamic.name_after_variable, dynamic.make_at_top, dynamic.name_at_call, local.rebuild_by_factory)
    renewed = (importable.remake_after_reload, importable.renew, importable.own_name, local.lift_definition)
    guarded = (loading.guard_getattr, loading.send_items)
    ordered = (loading.attributes_first, loading.hashable_first, loading.bypass_setattr)
    constructed = (loading.complete_reduce, loading.complete_state, loading.bypass_constructor, library.subclass)
    lazy_tuples = (tuples.make_on_demand, tuples.convert_rows)
    shared, anyway, moved = share.share_definition, share.share_anyway, importable.move_to_module
    by_name = problem.culprit.cause == "main-name"
    dragged = (shared, methods.detach_method, moved) if by_name else (methods.detach_method, lazy.leave_behind, *remade)
    by_rule: dict[str, tuple[Fixer, ...]] = {
        "lambda": (local.name_task, shared, local.missing_keys, local.name_lambda, *remade),
        "local-definition": (shared, local.wrap_decorated, local.lift_definition, *named, *remade, anyway),
        "notebook-definition": (shared, moved, anyway),
        "not-importable": (paths.extend_path, paths.load_by_own_name),
        "stale-name": (shared, *renewed, dynamic.name_wrapper, paths.load_by_own_name, *named, *own, anyway),
        "dynamic-class": (paths.load_by_own_name, shared, *named, *lazy_tuples, dynamic.plain_config, *remade, anyway),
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
        "bound-method": dragged,
        "missing-global": (share.share_value, arguments.pass_globals),
        "too-deep": (loading.guard_getattr, loading.plain_string, depth.raise_limit),
        "fails-to-rebuild": (*guarded, methods.findable_method, *ordered, *constructed, importable.move_class),
        "bad-hook": (loading.guard_getattr, library.subclass),
        "shared-handle": (rebuild.rebuild_attribute, inside.move_inside),
        "unstable-fingerprint": (
            stability.thaw,
            stability.keep_as_keys,
            stability.sort,
            stability.seed,
            *narrowed,
            lazy.leave_behind,
            inside.move_inside,
        ),
        "stale-module-state": (share.share_value, module_state.set_in_workers),
        "truncated-file": (sharing.append_to_file,),
        "large-payload": (),
        "many-objects": (),
    }
    return (*by_rule.get(problem.rule, remade), stability.fixed_fingerprint)


def _for_generator(problem: Problem, remade: tuple[Fixer, ...], materialise: Fixer) -> tuple[Fixer, ...]:
    """A generator function may stream more than fits in memory, so it is started again; an expression is listed."""
    streams = problem.blamed.traits.get("function", "<genexpr>") != "<genexpr>" and problem.culprit.stage != "return"
    return (*remade, materialise) if streams else (materialise, *remade)
