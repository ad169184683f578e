"""Make a function or class take as arguments the values that it used to find around it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import AddArgument, AddParameter, Insert, Rename, Replace, Wrap, prepend
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference.lifetime import outlives
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import ancestors, document_of, enclosing, expression, find, inside, parent
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    Function,
    callee,
    defaults,
    free_names,
    function_of,
    home,
    last_word,
    parameters,
)

_NO_ARGUMENTS = {"object", "Dataset", "IterableDataset", "Module", "Generic", "ABC"}


def take_values(program: Program, change: Change, definition: Definition, names: Sequence[str]) -> None:
    """Edit the definition itself."""
    statements = (node for node in ast.walk(definition) if isinstance(node, (ast.Global, ast.Nonlocal)))
    declared = (name for node in statements for name in node.names)
    if shared := set(names) & set(declared):
        raise CannotFixError(f"`{definition.name}` assigns to `{min(shared)}`, which workers would not share")
    uses = [node for node in free_names(definition) if node.id in names]
    if early := [node.id for node in uses if function_of(node) is function_of(definition)]:
        raise CannotFixError(f"`{definition.name}` needs `{early[0]}` at the moment it is defined")
    if isinstance(definition, ast.ClassDef):
        _take_in_class(program, change, definition, uses)
    elif classes.decorators(definition) - {"no_grad", "inference_mode"}:
        raise CannotFixError(f"`{definition.name}` is decorated, so its parameters cannot be changed")
    else:
        change.edits += [AddParameter(definition, name) for name in names]


def give_values(program: Program, change: Change, definition: Definition, names: Sequence[str]) -> None:
    """Edit the places that use the definition."""
    for use in program.uses(definition.name, definition):
        if program.binding(use.id, use) is not definition and not inside(use, definition):
            continue
        above = parent(use)
        if isinstance(definition, ast.ClassDef) and _only_names_it(use):
            continue
        for name in names:
            _check_same_value(program, name, use, definition)
        if isinstance(above, ast.Call) and above.func is use:
            change.edits += [AddArgument(above, name, name) for name in names]
        elif isinstance(above, (ast.ClassDef, ast.Attribute)) or use in getattr(above, "decorator_list", ()):
            raise CannotFixError(f"`{definition.name}` is used in a way that cannot pass it `{names[0]}`")
        else:
            values = ", ".join(f"{name}={name}" for name in names)
            change.edits.append(Wrap(use, f"{change.name(program, 'functools:partial', use)}(", f", {values})"))


def defaults_from(function: Function, names: Sequence[str]) -> dict[str, ast.expr]:
    """Return the function's defaults that are computed from any of these variables."""
    given = defaults(function).items()
    return {key: value for key, value in given if any(use.id in names for use in free_names(value))}


def bind_defaults(program: Program, change: Change, function: Function, computed: dict[str, ast.expr]) -> str:
    """Leave the computing of some defaults where it is, in a ``partial``. Return the new name of the function."""
    positional = [item.arg for item in parameters(function)]
    calls = (call for call in program.nodes(ast.Call) if program.called(call) is function)
    given = {key for call in calls for key in positional[: len(call.args)]}
    if function.decorator_list or not given.isdisjoint(computed):
        raise CannotFixError(f"`{function.name}` needs its default for `{min(computed)}` at the moment it is defined")
    # The source is parsed anew for each combination of fixes, and all of those are to choose the same name.
    key = (document_of(function).key, function.name, "defaults")
    name = program.fresh(f"_{function.name}", key, function)
    if program.bindings(name, function):
        name = program.fresh(name, function, function)
    partial = change.partial(program, name, [f"{key}={expression(value)}" for key, value in computed.items()], function)
    change.edits += [Replace(value, "None") for value in computed.values()]
    change.edits += [Rename(function, name), Insert(function, f"{function.name} = {partial}", after=True)]
    return name


def _only_names_it(use: ast.Name) -> bool:
    above = parent(use)
    annotation = any(
        node is getattr(parent(node), field, None)
        for node in (use, *ancestors(use))
        for field in ("annotation", "returns")
    )
    call = enclosing(use, ast.Call)
    tested = call is not None and call.func is not use and callee(call) in ("isinstance", "issubclass", "super")
    return annotation or tested or isinstance(above, ast.Attribute)


def _check_same_value(program: Program, name: str, use: ast.Name, definition: Definition) -> None:
    """Refuse unless ``name`` has, where the definition is used, the value that the definition saw."""
    bindings = program.bindings(name, definition)
    if program.bindings(name, use) != bindings:
        raise CannotFixError(f"`{name}` means something else where `{definition.name}` is used")
    above = parent(use)
    finished = isinstance(definition, Function) and isinstance(above, ast.Call) and above.func is use
    later = (node for node in bindings if home(node) is home(use) or function_of(use) is function_of(node))
    later = (node for node in later if program.order(node) > program.order(use))
    if not finished and any(outlives(program, use, node) for node in later):
        raise CannotFixError(f"`{name}` gets its value after `{definition.name}` is used")


def _take_in_class(program: Program, change: Change, owner: ast.ClassDef, uses: Sequence[ast.Name]) -> None:
    lineage = program.lineage(owner)
    makes_itself = any(callee(call) == "cls" or "type(self)(" in ast.unparse(call) for call in find(owner, ast.Call))
    special = classes.method(lineage, "__new__", "__reduce__", "__setattr__")
    constructor = classes.method([owner], "__init__")
    as_fields = classes.decorators(owner) == {"dataclass"} and constructor is None
    if (owner.decorator_list and not as_fields) or makes_itself or special or classes.has_slots(lineage):
        raise CannotFixError(f"`{owner.name}` cannot be given another argument")
    taken = {node.attr for item in lineage for node in classes.own_attributes(item)}
    taken |= {node.name for item in lineage for node in classes.methods(item)}
    kept: dict[str, str] = {}
    for use in uses:
        method = next(node for node in ancestors(use) if parent(node) is owner)
        if method is constructor:
            continue
        instance = classes.self_name(method)
        if instance is None:
            raise CannotFixError(f"a method of `{owner.name}` that has no instance uses `{use.id}`")
        kept.setdefault(use.id, unused(use.id, taken))
        change.edits.append(Replace(use, f"{instance}.{kept[use.id]}"))
    names = list(dict.fromkeys(use.id for use in uses))
    stores = "\n".join(f"{classes.self_name(constructor) or 'self'}.{kept[name]} = {name}" for name in kept)
    if as_fields:
        if any(name != kept[name] or name in classes.fields(lineage) for name in names):
            raise CannotFixError(f"`{owner.name}` already has an attribute named like the variable that it uses")
        field = change.name(program, "dataclasses:field", owner)
        lines = (f"{name}: object = {field}(kw_only=True, repr=False)" for name in names)
        above = owner.body[: owner.body.index(classes.methods(owner)[0])]
        change.edits.append(Insert(above[-1] if above else owner.body[0], "\n".join(lines), after=bool(above)))
        return
    if constructor is None:
        change.edits.append(Insert(classes.methods(owner)[0], _constructor(owner, names, stores)))
        return
    change.edits += [AddParameter(constructor, name) for name in names]
    if stores:
        calls_base = (item for item in constructor.body[:2] if ".__init__(" in ast.unparse(item))
        first = next(calls_base, None)
        change.edits.append(Insert(first, stores, after=True) if first else prepend(constructor, stores))


def _constructor(owner: ast.ClassDef, names: Sequence[str], stores: str) -> str:
    bases = {last_word(base.value if isinstance(base, ast.Subscript) else base) for base in owner.bases}
    lines = stores.split("\n")
    if bases <= _NO_ARGUMENTS:
        signature = ", ".join(names)
        lines = ["super().__init__()", *lines] if "Module" in bases else lines
    else:
        signature = f"*args, {', '.join(names)}, **kwargs"
        lines = ["super().__init__(*args, **kwargs)", *lines]
    return "\n    ".join([f"def __init__(self, {signature}):", *lines])
