"""Write the ``__getstate__``, ``__setstate__`` and properties through which attributes come back in a worker."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ipython_pickleviz.repair.edits.change import Change, Restore
from ipython_pickleviz.repair.edits.ops import Append, Insert, Op, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import expression, find, indent, segment, statement_of
from ipython_pickleviz.repair.syntax.program import Program, unused
from ipython_pickleviz.repair.syntax.scopes import Function, function_of

_STATE_OF_SLOTS = """\
slots = {inspect}.getmembers(type(self), {inspect}.ismemberdescriptor)
state = {{name: getattr(self, name) for name, _ in slots if hasattr(self, name)}}
state.update(getattr(self, "__dict__", {{}}))"""


def state_edits(program: Program, restores: Sequence[Restore]) -> list[Op]:
    """Return the edits that give each class one set of hooks for all its attributes."""
    grouped: dict[ast.ClassDef, dict[str, Restore]] = {}
    for restore in sorted(restores, key=lambda restore: not restore.per_process):
        grouped.setdefault(restore.owner, {}).setdefault(restore.attribute, restore)
    change = Change("")
    for owner, group in grouped.items():
        ordered = sorted(group.values(), key=lambda restore: restore.line)
        bases = program.lineage(owner)[1:]
        planned = [item for base in bases for item in grouped.get(base, {}).values()]
        for restore in ordered:
            if restore.per_process:
                change.edits.append(Append(owner, _properties(restore, change.name(program, "os", owner))))
                change.edits += _make_room(restore)
        inherited = bool(planned or classes.method(bases, "__getstate__"))
        slots = any(restore.slots for restore in ordered) or _may_have_slots(program, owner)
        if inherited:
            whole = f"state = dict({_super(owner)}.__getstate__())"
        elif slots and not classes.method([owner], "__getstate__"):
            whole = _STATE_OF_SLOTS.format(inspect=change.name(program, "inspect", owner))
        else:
            whole = "state = self.__dict__.copy()"
        change.edits += _getstate(owner, ordered, whole)
        inherited = any(map(_is_eager, planned)) or classes.method(bases, "__setstate__") is not None
        change.edits += _setstate(owner, ordered, inherited=inherited, slots=slots)
    return change.edits


def _may_have_slots(program: Program, owner: ast.ClassDef) -> bool:
    """Whether it has slots, or a subclass does, which inherits its hooks."""
    lineages = map(program.lineage, program.nodes(ast.ClassDef))
    return any(classes.has_slots(lineage) for lineage in lineages if owner in lineage)


def _super(owner: ast.ClassDef) -> str:
    """A dataclass with slots is a copy of the class that was written, so a bare ``super()`` fails in it."""
    return f"super({owner.name}, self)" if classes.is_dataclass(owner) and classes.has_slots([owner]) else "super()"


def _is_eager(restore: Restore) -> bool:
    return bool(restore.load) and (bool(restore.inherit) or not restore.per_process)


def storage(owner: ast.ClassDef, attribute: str) -> tuple[str, str]:
    """Return the attributes that hold a per-process value and the process that made it."""
    taken = {node.attr for node in find(owner, ast.Attribute)} | {attribute}
    stem = f"_{attribute.lstrip('_')}"
    return unused(stem if stem not in taken else f"{stem}_handle", taken), unused(f"{stem}_pid", taken)


def _make_room(restore: Restore) -> list[Op]:
    """Return the edits for what the property replaces: a field or class variable, and a key of the state."""
    value, pid = storage(restore.owner, restore.attribute)
    hook = classes.method([restore.owner], "__getstate__")
    keys = [node for node in find(hook, ast.Constant) if node.value == restore.attribute] if hook else []
    edits: list[Op] = [Replace(key, f'"{value}"') for key in keys]
    if target := classes.class_variable([restore.owner], restore.attribute):
        edits.append(Replace(statement_of(target), f"{value} = {pid} = None"))
    return edits


def _properties(restore: Restore, os: str) -> str:
    name, (value, pid) = restore.attribute, storage(restore.owner, restore.attribute)
    load = indent(restore.inherit or "\n".join(restore.load), 2)
    stale = " and ".join(filter(None, [restore.condition, f"self.{pid} != {os}.getpid()"]))
    return (
        f"@property\ndef {name}(self):\n"
        '    """Opened anew in each process, because workers cannot share it."""\n'
        f"    if {stale}:\n{load}\n    return self.{value}\n\n"
        f"@{name}.setter\ndef {name}(self, value):\n    self.{value}, self.{pid} = value, {os}.getpid()"
    )


def _under(condition: str, lines: Sequence[str]) -> list[str]:
    return [f"if {condition}:", *map(indent, lines)] if condition else list(lines)


def _saving(restores: Sequence[Restore], state: str) -> list[str]:
    lines: list[str] = []
    for restore in restores:
        if restore.per_process:
            value, pid = storage(restore.owner, restore.attribute)
            line = f'{state}["{value}"] = {state}["{pid}"] = None'
            if restore.inherit:
                line = f'{state}["{value}"], {state}["{pid}"] = {restore.save}, None'
        elif restore.submodule:
            line = f'{state}["_modules"] = {{**{state}["_modules"], "{restore.attribute}": {restore.save}}}'
        elif restore.save is None:
            line = f'{state}.pop("{restore.attribute}", None)'
        else:
            line = f'{state}["{restore.attribute}"] = {restore.save}'
        lines += _under(restore.condition, [line])
    return lines


def _getstate(owner: ast.ClassDef, restores: Sequence[Restore], start: str) -> list[Op]:
    """``start`` puts all attributes into ``state``, for a class that has no ``__getstate__`` yet."""
    existing = classes.method([owner], "__getstate__")
    if existing is None:
        body = "\n".join([start, *_saving(restores, "state"), "return state"])
        return [Append(owner, f"def __getstate__(self):\n{indent(body)}")]
    last = _only_return(existing)
    text = segment(existing)
    if last.value is None or classes.self_name(existing) != "self" or isinstance(last.value, (ast.Tuple, ast.List)):
        raise CannotFixError("its own `__getstate__` does not return a dict of its attributes")
    if isinstance(last.value, ast.Name) and (".copy()" in text or "dict(" in text or "{" in text):
        return [Insert(last, "\n".join(_saving(restores, last.value.id)))]
    if not isinstance(last.value, ast.Dict) and "__dict__" not in text and "vars(" not in text:
        raise CannotFixError("its own `__getstate__` does not return a dict of its attributes")
    whole = expression(last.value)
    first = whole if isinstance(last.value, (ast.Dict, ast.DictComp)) else f"dict({whole})"
    return [Replace(last, "\n".join([f"state = {first}", *_saving(restores, "state"), "return state"]))]


def _only_return(function: Function) -> ast.Return:
    returns = [node for node in find(function, ast.Return) if function_of(node) is function]
    if returns != function.body[-1:]:
        raise CannotFixError(f"its own `{function.name}` has several `return` statements")
    return returns[0]


def _setstate(owner: ast.ClassDef, restores: Sequence[Restore], *, inherited: bool, slots: bool) -> list[Op]:
    eager = [restore for restore in restores if _is_eager(restore)]
    loads = dict.fromkeys((restore.condition, restore.load) for restore in eager)
    lines = [line for condition, load in loads for line in _under(condition, load)]
    existing = classes.method([owner], "__setstate__")
    if existing is not None:
        if lines and (find(existing, ast.Return) or classes.self_name(existing) != "self"):
            raise CannotFixError("its own `__setstate__` cannot be extended")
        names = {restore.attribute for restore in eager}
        for statement in existing.body:
            if any(node.attr in names and isinstance(node.ctx, ast.Load) for node in classes.own_attributes(statement)):
                return [Insert(statement, "\n".join(lines))]  # it makes something from one of them
        return [Append(existing, "\n".join(lines))] if lines else []
    if not lines and not slots:
        return []
    first = "self.__dict__.update(state)"
    if inherited or any(restore.torch_module for restore in restores):
        first = f"{_super(owner)}.__setstate__(state)"
    elif slots:
        first = "for name, value in state.items():\n    object.__setattr__(self, name, value)"
    body = "\n".join([first, *lines])
    return [Append(owner, f"def __setstate__(self, state):\n{indent(body)}")]
