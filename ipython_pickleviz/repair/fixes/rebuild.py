"""Leave an attribute out of its owner's state, and make it again in the worker."""

from __future__ import annotations

import ast
from itertools import islice, takewhile

from ipython_pickleviz.known import types
from ipython_pickleviz.known.record import StandIn
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Import, Insert, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.holders import (
    Holder,
    constructor_argument,
    give,
    has_position,
    holders,
    remade,
    title,
)
from ipython_pickleviz.repair.fixes.lazy import leave_behind, reset
from ipython_pickleviz.repair.fixes.passed import by_callers_source, by_maker
from ipython_pickleviz.repair.fixes.standins import fill, is_read_file, stand_in
from ipython_pickleviz.repair.fixes.views import is_pointer, own_view
from ipython_pickleviz.repair.inference import effects, loops
from ipython_pickleviz.repair.inference.recipe import Recipe, recipe_for, recipe_for_value, set_ups
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    expression,
    inside,
    parent,
    segment,
    statement_of,
)
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import Function, callee, function_of, keyword, owner_of, value_of
from ipython_pickleviz.repair.wording import tuple_text

_CONTAINERS = ("list", "tuple", "dict", "set", "frozenset", "collections.deque")


@fixer("rebuild-attribute")
def rebuild_attribute(request: Request) -> Change | None:
    """Make the attribute again in the worker, from the source that made it or from plain data."""
    if any(base.startswith(("multiprocessing.", "multiprocess.")) for base in request.blamed.bases):
        return None  # a copy would no longer be the same process, lock or queue
    if request.blamed.is_a("subprocess.Popen") and leave_behind(request):
        return None  # start no program that the workers have no use for
    if request.blamed.is_a("sqlite3.Row") and request.blamed.step.kind == "item":
        return None  # the rows travel as they are, because their query may give others by now
    if request.blamed.type.endswith("ProcessPoolExecutor") or request.blamed.traits.closed:
        return None
    if request.blamed.traits.uncommitted and not request.blamed.traits.in_memory:
        raise CannotFixError("the connection has changes that a worker's own would not see; commit them first")
    reasons: list[str] = []
    for holder in islice(holders(request), 2):
        try:
            return _rebuild(holder)
        except CannotFixError as error:
            reasons.append(str(error))
    if reasons:
        raise CannotFixError(reasons[0])
    return None


def _rebuild(holder: Holder) -> Change:
    request = holder.request
    is_under_way = has_position(holder) and is_read_file(request.chain[holder.index + 1])
    if not is_under_way and (change := reset(holder)):
        return change
    known = stand_in(request, holder.index + 1)
    forked = request.problem.rule == "shared-handle"
    if not forked and (view := own_view(holder)):
        return _by_view(holder, view)
    if is_pointer(request):
        raise CannotFixError("")
    if known and known.faithful and not forked:
        return _by_type(holder, known)
    if forced := classes.forced_values(holder.lineage, holder.attribute):
        try:
            return _by_forced_value(holder, forced)
        except CannotFixError:
            if known is None or forked:
                raise
            return _by_type(holder, known)
    stores = [node for node in classes.stores(holder.lineage, holder.attribute) if not classes.is_blank(value_of(node))]
    stores = stores or classes.stores(holder.lineage, holder.attribute)[:1]
    trail = request.tracer.trail(holder.index + 1)
    outside = [node for node in trail if _is_stored_from_outside(node, holder.attribute)]
    if stores and not outside and not _is_passed_in(request, stores[0]):
        return _by_own_source(holder, stores)
    plain = known is not None and not forked
    try:
        if not outside and (change := by_maker(holder, unless_plain=plain)):
            return change
    except CannotFixError:
        if not plain and len(holder.constructions) > 1:
            raise
    return _by_type(holder, known) if known and plain else by_callers_source(holder, outside or trail)


def _is_stored_from_outside(value: ast.expr, attribute: str) -> bool:
    targets = getattr(parent(value), "targets", ())
    return any(
        isinstance(node, ast.Attribute) and node.attr == attribute and not classes.is_self(node.value)
        for node in targets
    )


def _is_passed_in(request: Request, store: ast.Attribute) -> bool:
    """Whether the attribute is given an object that already exists: a parameter, a global or another's attribute."""
    value = value_of(store)
    options: list[ast.expr | None] = [value]
    if isinstance(value, ast.BoolOp):
        options = [*value.values]
    elif isinstance(value, ast.IfExp):
        options = [value.body, value.orelse]
    wrappers = ("iter",) if request.problem.rule == "generator" else ("iter", "list", "dict", "tuple")
    for option in options:
        if isinstance(option, ast.Call) and callee(option) in wrappers and option.args:
            option = option.args[0]
        while isinstance(option, (ast.Attribute, ast.Subscript)):
            option = option.value
        if isinstance(option, ast.Name) and not classes.is_self(option):
            binding = request.program.binding(option.id, option)
            if isinstance(binding, ast.arg) or (binding is not None and function_of(binding) is None):
                return True
    return False


def _by_type(holder: Holder, known: StandIn) -> Change:
    request, owner, target = holder.request, holder.owner, holder.target
    change = Change(title(holder), [known.note] if known.note else [], [*known.edits])
    save = fill(known.save, request, change, owner, target) if known.save else None
    load = [f"{target} = {fill(known.load, request, change, owner, target)}"]
    if known.then:
        load = [f"saved = {target}", f"{target} = {fill(known.load, request, change, owner, 'saved')}"]
        load.append(fill(known.then, request, change, owner, "saved", target))
    condition = f"{target} is not None" if save and holder.may_be_none else ""
    change.restores.append(holder.restore(save, load, condition=condition))
    return change


def _by_own_source(holder: Holder, stores: list[ast.Attribute]) -> Change:
    program = holder.request.program
    in_constructor = [node for node in stores if classes.in_constructor(node)]
    store = (in_constructor or stores)[0]
    function = function_of(store)
    recipe = recipe_for(program, store)
    ways = {ast.dump(value_of(node) or node) for node in stores if node is store or not recipe.makes(node)}
    if len(ways) > 1 or classes.self_name(function) != "self":
        raise CannotFixError(f"`{holder.attribute}` is made in more than one way")
    for subclass in reversed(list(takewhile(lambda item: not inside(store, item), holder.lineage))):
        recipe.steps += [item for item in set_ups(subclass, holder.attribute) if item not in recipe.steps]
    _check_complete(holder, recipe, store)
    change = Change("")
    swaps: dict[ast.AST, str] = {}
    path = _full_path(holder, change, store, swaps)
    _keep_inputs(holder, change, recipe, swaps)
    return remade(holder, change, recipe, recipe.lines(swaps), store.lineno, path=path)


def _by_view(holder: Holder, view: ast.expr) -> Change:
    """Take the view again. What was written through it is in the data already, and so is not repeated."""
    note = f"Each worker takes `{holder.attribute}` anew from its own copy of the data."
    change = Change(title(holder), [note])
    swaps: dict[ast.AST, str] = {}
    _keep_inputs(holder, change, recipe_for_value(holder.request.program, view), swaps)
    load = [f"{holder.target} = {expression(view, swaps)}"]
    save, condition = ("True", f"{holder.target} is not None") if holder.may_be_none else (None, "")
    change.restores.append(holder.restore(save, load, view.lineno, condition=condition))
    return change


def _by_forced_value(holder: Holder, values: list[ast.expr]) -> Change:
    """Repeat the expression that a frozen class gives itself through ``object.__setattr__``."""
    made = [value for value in values if not classes.is_blank(value)]
    if len(made) != 1 or not isinstance(made[0], ast.Call) or not classes.in_constructor(made[0]):
        raise CannotFixError(f"`{holder.attribute}` is not made by one call in the constructor")
    recipe = recipe_for_value(holder.request.program, made[0], frozenset())
    change = Change("")
    swaps: dict[ast.AST, str] = {}
    _keep_inputs(holder, change, recipe, swaps)
    load = [*recipe.lines(swaps)[:-1], f"{holder.target} = {expression(made[0], recipe.swaps | swaps)}"]
    return remade(holder, change, recipe, load, made[0].lineno)


def _keep_inputs(holder: Holder, change: Change, recipe: Recipe, swaps: dict[ast.AST, str]) -> None:
    """Have the object keep the local values that the recipe needs, and add their attributes to ``swaps``."""
    request, program = holder.request, holder.request.program
    forked = request.culprit.stage == "fork"
    for source in loops.sources(recipe.statements):
        if loops.may_differ(request.tracer, source, listings=not forked):
            name = unused(f"_{holder.attribute.lstrip('_')}_sources", classes.attribute_names(holder.lineage))
            swaps[source] = _keep(holder, change, name, f"list({expression(source)})", statement_of(source))
            change.edits.append(Replace(source, swaps[source]))
    for use in recipe.inputs(program):
        if any(inside(use, node) for node in swaps):
            continue
        if isinstance(owner_of(use.id, use), Function) and not classes.is_self(use):
            binding = program.binding(use.id, use)
            if isinstance(binding, ast.alias):
                change.edits.append(Import(document_of(use).tree, segment(statement_of(binding))))
            else:
                swaps[use] = _kept(holder, change, use, recipe)
    if not holder.has_room:
        _add_slots(holder, change, {text[5:] for text in swaps.values()} - classes.attribute_names(holder.lineage))


def _keep(holder: Holder, change: Change, name: str, value: str, before: ast.stmt, existing: str = "") -> str:
    """Add a line that keeps a value in a new attribute. ``existing`` gives that for the objects that there are."""
    owner = next(item for item in holder.lineage if inside(before, item))
    line = Insert(before, holder.assigning(f"self.{name} = {value}"))
    give(holder.request, change, owner, name, existing if holder.has_room else "", line)
    return f"self.{name}"


def _add_slots(holder: Holder, change: Change, names: set[str]) -> None:
    if not names:
        return
    target = classes.class_variable([holder.owner], "__slots__")
    slots = value_of(target) if target else None
    if not isinstance(slots, (ast.Tuple, ast.List, ast.Constant)):
        raise CannotFixError(f"`{holder.owner.name}` has no slot for what `{holder.attribute}` is made from")
    old = [slots] if isinstance(slots, ast.Constant) else slots.elts
    change.edits.append(Replace(slots, tuple_text([*map(segment, old), *(f'"{name}"' for name in sorted(names))])))
    change.remakes = True  # a class that exists cannot gain a slot


def _full_path(holder: Holder, change: Change, store: ast.Attribute, swaps: dict[ast.AST, str]) -> str:
    """Keep the full path of a file that the attribute opens, since workers may start in another folder."""
    request, call = holder.request, value_of(store)
    thing, program = request.chain[holder.index + 1], request.program
    openers = types.known(thing.bases).opened_by
    if not isinstance(call, ast.Call) or not call.args or program.dotted(call.func) not in openers:
        return ""
    sources = request.tracer.follow(call.args[:1])
    opaque = any(effects.opens(program, node) or callee(node) in ("BytesIO", "fileno") for node in sources)
    if opaque or keyword(call, "uri") or keyword(call, "driver") or thing.traits.seekable is False:
        return ""
    if not holder.has_room and not request.has_left_folder:
        return ""
    name = unused(f"_{holder.attribute.lstrip('_')}_path", classes.attribute_names(holder.lineage))
    value = f"{change.name(program, 'os', store)}.path.abspath({expression(call.args[0])})"
    existing = f"_objects.path(self.{holder.attribute})"
    swaps[call.args[0]] = _keep(holder, change, name, value, statement_of(store), existing)
    return swaps[call.args[0]]


def _check_complete(holder: Holder, recipe: Recipe, store: ast.Attribute) -> None:
    """Refuse where the statements would give the worker less than the object holds now."""
    value = value_of(store)
    thing = holder.request.chain[holder.index + 1]
    for use in (node for owner in holder.lineage for node in classes.own_attributes(owner) if node.attr == store.attr):
        repeated = any(inside(use, node) for node in recipe.nodes)
        if value and inside(use, value) and not classes.method(holder.lineage, store.attr):
            raise CannotFixError(f"`{holder.attribute}` is made from its own earlier value")
        if thing.is_a(*_CONTAINERS) and not repeated and use is not store and effects.changes(use):
            raise CannotFixError(f"`{holder.attribute}` is filled in a way that cannot be repeated in a worker")
    if classes.is_blank(value) and len(recipe.steps) == 1:
        raise CannotFixError(f"`{holder.attribute}` gets its contents from outside the class")
    for name in recipe.inputs(holder.request.program):
        if not holder.is_direct and name in holder.request.tracer.trail(holder.request.index):
            raise CannotFixError(f"`{holder.attribute}` is made from `{name.id}`, which cannot be pickled either")


def _kept(holder: Holder, change: Change, use: ast.Name, recipe: Recipe) -> str:
    """Return the attribute that holds a local variable's value, adding one if there is none."""
    program = holder.request.program
    function, binding = function_of(use), program.binding(use.id, use)
    for node in classes.own_attributes(function or use):
        kept = value_of(node) if isinstance(node.ctx, ast.Store) else None
        alone = len(classes.stores(holder.lineage, node.attr)) == 1 and parent(statement_of(node)) is function
        if isinstance(kept, ast.Name) and alone and program.binding(kept.id, kept) is binding:
            return segment(node)
    taken = classes.attribute_names(holder.lineage)
    name = unused(f"_{use.id.lstrip('_')}", taken | {f"_{holder.attribute.lstrip('_')}"})
    statement = statement_of(next(node for node in recipe.statements if inside(use, node)))
    return _keep(holder, change, name, use.id, statement, constructor_argument(program, binding))
