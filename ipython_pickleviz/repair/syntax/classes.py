"""What the source of a class says about its methods and attributes."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from ipython_pickleviz.repair.syntax.document import find, parent
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    callee,
    function_of,
    last_word,
    owner_of,
    parameters,
    value_of,
)

CONSTRUCTORS = ("__init__", "__post_init__")


def methods(owner: ast.ClassDef) -> list[Function]:
    """Return the methods that a class defines itself."""
    return [node for node in owner.body if isinstance(node, Function)]


def method(lineage: Sequence[ast.ClassDef], *names: str) -> Function | None:
    """Return the method that a look-up through these classes finds, for the first of the names that they have."""
    return next((node for name in names for owner in lineage for node in methods(owner) if node.name == name), None)


def definer(lineage: Sequence[ast.ClassDef], *names: str) -> ast.ClassDef | None:
    """Return the class that defines the method which `method` finds."""
    found = method(lineage, *names)
    return next((owner for owner in lineage if found in owner.body), None)


def in_constructor(node: ast.AST) -> bool:
    """Whether it runs as part of a constructor."""
    return getattr(function_of(node), "name", "") in CONSTRUCTORS


def attribute_names(lineage: Iterable[ast.ClassDef]) -> set[str]:
    """Return the name of every attribute that these classes mention."""
    return {node.attr for owner in lineage for node in find(owner, ast.Attribute)}


def decorators(node: Function | ast.ClassDef) -> set[str]:
    """Return the last word of each decorator."""
    return {callee(item) or last_word(item) for item in node.decorator_list}


def self_name(function: ast.AST | None) -> str | None:
    """Return what an instance method calls its instance."""
    if not isinstance(function, Function) or not isinstance(parent(function), ast.ClassDef):
        return None
    if decorators(function) & {"staticmethod", "classmethod"} or function.name == "__new__":
        return None
    return next((item.arg for item in parameters(function)), None)


def is_self(node: ast.AST) -> bool:
    """Whether it is the name of the instance, in a method or in a function within one."""
    return isinstance(node, ast.Name) and node.id == self_name(owner_of(node.id, node))


def own_attributes(root: ast.AST) -> list[ast.Attribute]:
    """Return every ``self.name`` in ``root``."""
    return [node for node in find(root, ast.Attribute) if is_self(node.value)]


def stores(lineage: Iterable[ast.ClassDef], attribute: str) -> list[ast.Attribute]:
    """Return the targets of every assignment to ``self.attribute``."""
    return [
        node
        for owner in lineage
        for node in own_attributes(owner)
        if spelled(owner, attribute) == node.attr and isinstance(node.ctx, ast.Store)
    ]


def spelled(owner: ast.ClassDef, attribute: str) -> str:
    """Return how a class spells an attribute, undoing the mangling of private names."""
    prefix = f"_{owner.name.lstrip('_')}"
    return attribute.removeprefix(prefix) if attribute.startswith(f"{prefix}__") else attribute


def class_variable(lineage: Iterable[ast.ClassDef], name: str) -> ast.Name | None:
    """Return the target that gives a name a value or an annotation in the body of one of the classes."""
    for owner in lineage:
        for statement in owner.body:
            if isinstance(statement, (ast.Assign, ast.AnnAssign)):
                for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                    if isinstance(target, ast.Name) and target.id == name:
                        return target
    return None


def is_dataclass(owner: ast.ClassDef) -> bool:
    """Whether its constructor is made from its annotations."""
    return bool(decorators(owner) & {"dataclass", "define"})


def gives_way(owner: ast.ClassDef, target: ast.Name) -> bool:
    """Whether a name in a class's body only announces an attribute, and is no argument of a made constructor."""
    value = value_of(target)
    if is_dataclass(owner) and isinstance(parent(target), ast.AnnAssign):
        options = {ast.unparse(item) for item in getattr(value, "keywords", ())}
        return "init=False" in options and options <= {"init=False", "repr=False", "compare=False", "default=None"}
    return value is None or ast.unparse(value) == "None"


def fields(lineage: Sequence[ast.ClassDef]) -> list[str]:
    """Return the annotated names, in the order in which a dataclass takes them."""
    annotated = (node for owner in lineage[::-1] for node in owner.body if isinstance(node, ast.AnnAssign))
    return list(dict.fromkeys(last_word(node.target) for node in annotated))


def has_slots(lineage: Sequence[ast.ClassDef]) -> bool:
    """Whether instances keep attributes in slots."""
    options = (ast.unparse(item) for owner in lineage for item in owner.decorator_list)
    return class_variable(lineage, "__slots__") is not None or any("slots=True" in text for text in options)


def is_frozen(lineage: Sequence[ast.ClassDef]) -> bool:
    """Whether instances refuse assignment."""
    return any("frozen" in ast.unparse(item) for owner in lineage for item in owner.decorator_list)


def is_blank(value: ast.AST | None) -> bool:
    """Whether it is ``None``, ``False`` or an empty container."""
    return value is not None and ast.unparse(value) in ("None", "False", "{}", "[]", "dict()", "list()", "set()")


def given_values(lineage: Sequence[ast.ClassDef], attribute: str) -> list[ast.expr]:
    """Return the expressions that are assigned to ``self.attribute``."""
    assigned = [value for target in stores(lineage, attribute) if (value := value_of(target))]
    return assigned + forced_values(lineage, attribute)


def forced_values(lineage: Iterable[ast.ClassDef], attribute: str) -> list[ast.expr]:
    """Return what a read-only class gives itself through ``object.__setattr__(self, "attribute", value)``."""
    calls = (call for owner in lineage for call in find(owner, ast.Call) if callee(call) == "__setattr__")
    named = (call for call in calls if len(call.args) == 3 and getattr(call.args[1], "value", None) == attribute)
    return [call.args[2] for call in named if is_self(call.args[0])]


def reached(lineage: Sequence[ast.ClassDef], entries: Iterable[str]) -> set[str] | None:
    """Return the attributes that these methods use, directly or not; ``None`` if they pass the instance on."""
    seen: set[str] = set()
    waiting = list(entries)
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        for function in (node for owner in lineage for node in methods(owner) if node.name == name):
            for node in find(function, ast.Name):
                above = parent(node)
                if node.id == "super" and isinstance(above, ast.Call) and len(lineage) == 1:
                    return None
                if is_self(node):
                    if isinstance(above, ast.Attribute) and above.attr != "__dict__":
                        waiting.append(above.attr)
                    elif callee(above) == "len":
                        waiting.append("__len__")
                    else:
                        return None
    return seen
