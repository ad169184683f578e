"""Attributes that need not travel: their class opens them on demand, or no worker uses them."""

from __future__ import annotations

import ast
from dataclasses import replace

from ipython_pickleviz.repair.edits.change import Change, Restore
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.holders import Holder, holders
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import ancestors, enclosing, find, parent, segment
from ipython_pickleviz.repair.syntax.scopes import Function, callee, function_of, last_word, value_of

_WORKER_CALLS = (
    "__getitem__",
    "__getitems__",
    "__iter__",
    "__next__",
    "__len__",
    "__call__",
    "__del__",
    "state_dict",
    "load_state_dict",
    "__getattr__",
    "__setstate__",
    "forward",
)
_PARENT_ONLY = (*classes.CONSTRUCTORS, "close", "shutdown", "stop", "__exit__")
_CALLED = ("function", "generator", "transform", "func", "fn", "target")
_MAX_HOLDERS = 20
_BARE_BASES = {"object", "Dataset", "IterableDataset", "Generic", "ABC"}


def reset(holder: Holder) -> Change | None:
    """If the class makes the attribute on demand, send it as it was before its first use."""
    lineage, attribute = holder.lineage, holder.attribute
    cached = classes.method(lineage, attribute)
    on_demand = cached is not None and "cached_property" in classes.decorators(cached)
    tests = [] if on_demand else _guards(holder)
    if not on_demand and not tests:
        return None
    guarded = [node.attr for test in tests for node in classes.own_attributes(test)]
    flags = [name for name in guarded if name != attribute and classes.is_blank(_initial(lineage, name))]
    change = Change(f"Let each worker open its own `{lineage[0].name}.{attribute}`")
    initial = _initial(lineage, attribute)
    if initial is not None and not classes.is_blank(initial) and callee(initial) != "local":
        return None
    if holder.request.problem.rule == "shared-handle":
        if not holder.allows_property or initial is None or (flags and attribute not in guarded):
            raise CannotFixError(f"`{attribute}` was opened before the workers started; open it only in them")
        restore = holder.restore(None, [f"{holder.target} = {segment(initial)}"], per_process=True)
        change.restores.append(replace(restore, blank=True))
        return change
    if initial is not None and callee(initial) == "local":  # an empty one cannot be pickled either
        change.restores.append(replace(holder.restore(None, [f"{holder.target} = {segment(initial)}"]), blank=True))
    else:
        change.restores.append(holder.restore(segment(initial) if initial else None, []))
    change.restores += [Restore(holder.owner, name, segment(_initial(lineage, name) or holder.owner)) for name in flags]
    return change


def _initial(lineage: list[ast.ClassDef], attribute: str) -> ast.expr | None:
    stores = classes.stores(lineage, attribute)
    first = [node for node in stores if classes.in_constructor(node)]
    target = first[0] if first else classes.class_variable(lineage, attribute)
    return value_of(target) if target else None


def _guards(holder: Holder) -> list[ast.AST]:
    """Return the tests under which the attribute is made, or filled, outside the constructor."""
    own = [node for owner in holder.lineage for node in classes.own_attributes(owner)]
    name = classes.spelled(holder.owner, holder.attribute)
    makes = [
        node
        for node in own
        if node.attr == name and not classes.is_blank(value_of(node)) and _is_written(node)
        if not classes.in_constructor(node)
    ]
    found: list[ast.AST] = []
    for node in makes:
        method = enclosing(node, ast.FunctionDef)
        places = [node, *(use for use in own if method and use.attr == method.name)]
        tests = [test for place in places for test in _tests_before(place)]
        siblings = {item.attr for item in classes.own_attributes(method or node) if _is_written(item)}
        found += [test for test in tests if any(word in ast.unparse(test) for word in siblings)]
    return found


def _is_written(node: ast.Attribute) -> bool:
    above = parent(node)
    part = isinstance(above, (ast.Subscript, ast.Attribute)) and isinstance(above.ctx, ast.Store)
    return isinstance(node.ctx, ast.Store) or part


def _tests_before(node: ast.AST) -> list[ast.AST]:
    """Return the conditions around a node, and those of the early returns before it."""
    found: list[ast.AST] = []
    for above in ancestors(node):
        if isinstance(above, ast.If):
            found.append(above.test)
        elif isinstance(above, ast.ExceptHandler):
            found += getattr(parent(above), "body", [])
        elif isinstance(above, Function):
            exits = (item for item in above.body if isinstance(item, ast.If) and isinstance(item.body[-1], ast.Return))
            return found + [item.test for item in exits]
    return found


@fixer("leave-attribute-out")
def leave_behind(request: Request) -> Change | None:
    """Send ``None`` for an attribute that the source shows no worker to use."""
    for holder in holders(request):
        if _is_unused(holder) and request.culprit.stage not in ("return", "fork"):
            name = f"`{holder.lineage[0].name}.{holder.attribute}`"
            note = (
                f"No code that runs in a worker reads {name}. It is `None` there, and in any other copy of the object."
            )
            return Change(f"Leave {name} out of what is sent", [note], restores=[holder.restore("None", [])])
    return None


def _is_unused(holder: Holder) -> bool:
    request, lineage, name = holder.request, holder.lineage, holder.attribute
    above = request.chain[holder.index - 1] if holder.index else None
    if _serves_others(holder) or holder.is_submodule:  # a model without one of its layers is another model
        return False
    if above is not None and above.kind == "method":
        uses = above.traits.self_uses
        hook = classes.method(lineage, "__setstate__")
        restored_from = {node.attr for node in classes.own_attributes(hook)} if hook else set()
        return uses is not None and "*" not in uses and name not in uses and name not in restored_from
    if request.site.does.supposed or _has_unknown_bases(lineage):
        return False  # nothing shows what a worker will do with it
    program = request.program
    for thing in (item for problem in request.siblings for item in problem.culprit.chain[:_MAX_HOLDERS]):
        program.definition(thing.definition)  # so that the source of all that holds it is searched too
    if any(node.value == name for node in program.nodes(ast.Constant)):
        return False
    reads = [node for node in program.nodes(ast.Attribute) if node.attr == name and function_of(node)]
    reads = [node for node in reads if isinstance(node.ctx, ast.Load) or effects.changes(node)]
    if any(not classes.is_self(node.value) for node in reads):
        return False
    if (reached := _reached(holder)) is not None:
        return name not in reached
    return not _is_opened_up(holder) and all(getattr(function_of(node), "name", "") in _PARENT_ONLY for node in reads)


def _serves_others(holder: Holder) -> bool:
    """Whether other attributes, which a worker makes again, are made from this one or served by it."""
    others = holder.request.failing_attributes(holder.index) - {holder.attribute}
    made_from = (
        node
        for name in others
        for value in classes.given_values(holder.lineage, name)
        for node in classes.own_attributes(value)
    )
    is_thread = holder.request.chain[holder.index + 1].is_a("threading.Thread")
    return bool(others) and (is_thread or any(node.attr == holder.attribute for node in made_from))


def _has_unknown_bases(lineage: list[ast.ClassDef]) -> bool:
    bases = (base.value if isinstance(base, ast.Subscript) else base for owner in lineage for base in owner.bases)
    return bool(set(map(last_word, bases)) - {owner.name for owner in lineage} - _BARE_BASES)


def _reached(holder: Holder) -> set[str] | None:
    """Return the attributes that a worker's calls lead to; ``None`` if its calls are not known."""
    request, program = holder.request, holder.request.program
    if request.site.does.fetches_items:
        hooked = any(callee(node) == "get_worker_info" for node in program.nodes(ast.Call))
        wrappers = all(
            thing.kind == "container" or thing.type.startswith("torch.utils.data.")
            for thing in request.chain[: holder.index]
        )
        return classes.reached(holder.lineage, _WORKER_CALLS) if wrappers and not hooked else None
    if holder.index == 0 and request.culprit.argument in _CALLED:
        return classes.reached(holder.lineage, _WORKER_CALLS)
    # Whoever holds it can call only the methods that the source names.
    named = {
        node.attr for node in program.nodes(ast.Attribute) if function_of(node) and not classes.is_self(node.value)
    }
    mine = all(thing.definition.origin != "installed" for thing in request.chain[: holder.index])
    return classes.reached(holder.lineage, [*_WORKER_CALLS, *named]) if holder.index and mine else None


def _is_opened_up(holder: Holder) -> bool:
    """Whether the class reads its attributes wholesale."""
    names = (last_word(node) for owner in holder.lineage for node in find(owner, ast.Name, ast.Attribute))
    return any(name in ("vars", "getattr", "asdict") for name in names)
