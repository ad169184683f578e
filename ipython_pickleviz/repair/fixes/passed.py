"""Make again in the worker an object that its holder was given, from the source of whoever gave it."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, AddParameter, Insert, Op
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.holders import Holder, gift, remade
from ipython_pickleviz.repair.inference import effects, loops
from ipython_pickleviz.repair.inference.flow import argument_for, call_sites
from ipython_pickleviz.repair.inference.recipe import Recipe, recipe_for, recipe_for_value
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    enclosing,
    expression,
    find,
    indent,
    is_guarded,
    parent,
    segment,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import Definition, function_of, keyword, names_in, owner_of, value_of


def by_maker(holder: Holder, *, unless_plain: bool) -> Change | None:
    """Have each caller pass, beside the object, a function that makes it.

    With ``unless_plain``, leave alone an object that one call makes and that nothing then sets up.
    """
    owner = holder.owner
    taken = classes.attribute_names(holder.lineage)
    name = unused(f"make_{holder.attribute.lstrip('_')}", taken | {node.arg for node in find(owner, ast.arg)})
    edits, given = _accept(holder, name)
    given = [(call, value) for call, value in given if not classes.is_blank(value)]
    recipes = [_recipe(holder, value) for _, value in given]
    if not given or (unless_plain and all(len(recipe.steps) == 1 for recipe in recipes)):
        return None
    change, whole = Change("", edits=edits), Recipe()
    for (call, value), recipe in zip(given, recipes, strict=True):
        maker = maker_for(holder.request.program, change, recipe, value, name)
        change.edits.append(AddArgument(call, name, maker))
        alone = len(holder.constructions) == 1 and not classes.is_dataclass(owner) and not function_of(call)
        if alone and document_of(call).kind == "cell":
            change.carry(gift(holder.request, owner, name, maker))
        whole.steps += recipe.steps
        whole.notes += recipe.notes
        whole.swaps |= recipe.swaps
        whole.slices |= recipe.slices
    return remade(holder, change, whole, [f"{holder.target} = self.{name}()"], 0, f"self.{name}")


def _accept(holder: Holder, name: str) -> tuple[list[Op], list[tuple[ast.Call, ast.expr]]]:
    """Return the edits that let the class take the function, and each call with the object that it passes."""
    program, owner = holder.request.program, holder.owner
    constructor = classes.method([owner], "__init__")
    if classes.has_slots(holder.lineage) or (constructor and classes.is_frozen(holder.lineage)):
        return [], []
    if constructor is None:
        names = classes.fields(holder.lineage)
        last = classes.class_variable([owner], names[-1]) if names else None
        if not classes.is_dataclass(owner) or holder.attribute not in names or last is None:
            return [], []
        at = names.index(holder.attribute)
        pairs = [
            (call, keyword(call, holder.attribute) or next(iter(call.args[at:]), None)) for call in holder.constructions
        ]
        edits: list[Op] = [Insert(statement_of(last), f"{name}: object = None", after=True)]
    else:
        stores = classes.stores([owner], holder.attribute)
        value = value_of(stores[0]) if len(stores) == 1 else None
        binding = program.binding(value.id, value) if isinstance(value, ast.Name) else None
        if not isinstance(binding, ast.arg) or parent(statement_of(stores[0])) is not constructor:
            return [], []
        pairs = [(call, argument_for(call, constructor, binding.arg)) for call in call_sites(program, constructor)]
        keep = Insert(statement_of(stores[0]), f"{classes.self_name(constructor)}.{name} = {name}", after=True)
        edits = [AddParameter(constructor, name, "None"), keep]
    return edits, [(call, value) for call, value in pairs if value and enclosing(value, ast.Call) is call]


def _recipe(holder: Holder, value: ast.expr) -> Recipe:
    request, program = holder.request, holder.request.program
    binding = program.binding(value.id, value) if isinstance(value, ast.Name) else None
    if isinstance(binding, ast.Name):
        recipe = recipe_for(program, binding, request.unpicklable)
    elif isinstance(value, (ast.Name, ast.Attribute)):
        raise CannotFixError(f"`{holder.attribute}` is passed on from `{segment(value)}`, which is made elsewhere")
    else:
        recipe = recipe_for_value(program, value, request.unpicklable)
    if request.chain[holder.index + 1].is_a("torch.nn.modules.module.Module"):
        raise CannotFixError("making the model again in a worker would lose its weights")
    listings = request.culprit.stage != "fork"
    if any(loops.may_differ(request.tracer, item, listings=listings) for item in loops.sources(recipe.statements)):
        raise CannotFixError(f"a worker that filled `{holder.attribute}` again might get other entries")
    for use in recipe.inputs(program):
        source = program.binding(use.id, use)
        changed = isinstance(source, ast.Name) and source is not program.binding(use.id, value) and not function_of(use)
        if use in request.tracer.trail(request.index) or classes.is_self(use) or changed:
            raise CannotFixError(
                f"`{holder.attribute}` is made from `{use.id}`, which cannot go to the workers with it"
            )
    return recipe


def maker_for(program: Program, change: Change, recipe: Recipe, value: ast.expr, wish: str, result: str = "") -> str:
    """Return an expression for a picklable function that follows the recipe, to be written beside ``value``."""
    only = recipe.nodes[0] if len(recipe.steps) == 1 else None
    uses = [use for use in recipe.inputs(program) if _is_run_time(program, use)]
    if only is value and isinstance(only, ast.Call) and program.dotted(only.func) and _has_plain_arguments(only):
        parts = [segment(part, recipe.swaps) for part in (only.func, *only.args, *only.keywords)]
        return change.partial(program, parts[0], parts[1:], value)
    given: dict[str, str] = {}
    swaps: dict[ast.AST, str] = {}
    for use in uses:
        above = parent(use)
        if not classes.is_self(use):
            given[use.id] = use.id
        elif isinstance(above, ast.Attribute) and getattr(parent(above), "func", None) is not above:
            swaps[above] = unused(above.attr, {name for node in recipe.nodes for name in names_in(node)})
            given[swaps[above]] = segment(above)
        else:
            raise CannotFixError("it is made with the help of `self`, which is not there yet when a worker loads it")
    name = program.fresh(wish, (recipe.nodes[-1], "maker"), value, only_here=True)
    lines = recipe.lines(swaps, result=result or segment(value))
    change.edits.append(Insert(top_statement(value), f"def {name}({', '.join(given)}):\n" + indent("\n".join(lines))))
    change.export(name, value)
    return change.partial(program, name, list(given.values()), value)


def _is_run_time(program: Program, use: ast.Name) -> bool:
    """Whether a variable has to be passed, because a function at the top of a module would not see it."""
    binding = program.binding(use.id, use)
    if isinstance(binding, (ast.alias, Definition)) and owner_of(use.id, use):
        raise CannotFixError(f"it is made by `{use.id}`, which exists only inside a function")
    return binding is not None and (owner_of(use.id, use) is not None or not effects.is_static(program, use.id, use))


def _has_plain_arguments(call: ast.Call) -> bool:
    return not any(find(item, ast.Call, ast.Lambda, ast.GeneratorExp) for item in [*call.args, *call.keywords])


def by_callers_source(holder: Holder, trail: list[ast.expr]) -> Change:
    """Repeat in the class the expression that its one caller passes in, if that needs nothing from the caller."""
    program, owner = holder.request.program, holder.owner
    made = [
        node for node in trail if isinstance(node, ast.Call) and enclosing(node, ast.ClassDef) not in holder.lineage
    ]
    called = {program.called(node) for node in made}
    made = [node for node in made if function_of(node) not in called - {None}]
    target = classes.class_variable(holder.lineage, holder.attribute)
    default = value_of(target) if target else None
    factory = keyword(default, "default_factory") if isinstance(default, ast.Call) else None
    if factory and not made:
        text = expression(factory.body) if isinstance(factory, ast.Lambda) else f"{segment(factory)}()"
        return remade(holder, Change(""), Recipe(), [f"{holder.target} = {text}"], 0)
    if len({ast.dump(node) for node in made}) != 1:
        raise CannotFixError(f"`{holder.attribute}` is passed in, and no single expression shows how it is made")
    value = made[0]
    variable = next((node for node in getattr(parent(value), "targets", ()) if isinstance(node, ast.Name)), None)
    recipe = recipe_for(program, variable) if variable else recipe_for_value(program, value)
    change = Change("")
    swaps: dict[ast.AST, str] = {use: _spelled_in(holder, change, use) for use in recipe.inputs(program)}
    lines = recipe.lines(swaps)
    if variable and len(lines) > 1:
        lines.append(f"{holder.target} = {variable.id}")
    else:
        lines = [f"{holder.target} = {expression(value, {**recipe.swaps, **swaps})}"]
    change.notes.append(
        f"Every `{owner.name}` gets its `{holder.attribute}` from this expression in a worker, whatever it was given."
    )
    return remade(holder, change, recipe, lines, 0)


def _spelled_in(holder: Holder, change: Change, use: ast.Name) -> str:
    """Return how the holder's class can refer to what a name means elsewhere."""
    program, owner = holder.request.program, holder.owner
    binding = program.binding(use.id, use)
    if binding is None:
        return use.id
    shared = document_of(use) in program.namespace(document_of(owner))
    if shared and owner_of(use.id, use) is None and not is_guarded(binding) and len(program.bindings(use.id, use)) == 1:
        return use.id
    source = program.resolve(use)
    if source is not None and source in program.bindings(getattr(source, "name", ""), owner):
        return str(getattr(source, "name", ""))
    if isinstance(binding, ast.alias):
        full = program.imported(binding)
        module, _, member = full.rpartition(".")
        if isinstance(parent(binding), ast.Import):
            spelling = change.name(program, binding.name, owner)
            return spelling if binding.asname else spelling.partition(".")[0]
        return change.name(program, f"{module}:{member}", owner)
    value = value_of(binding)
    if isinstance(value, ast.Constant) and len(program.bindings(use.id, use)) == 1:
        return segment(value)
    raise CannotFixError(f"`{holder.attribute}` is made from `{use.id}`, which its class cannot reach")
