"""What a function's code refers to."""

from __future__ import annotations

import dis
import types
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from ipython_pickleviz.objects import reflect

ESCAPES = "*"
"""Stands among a method's attributes where ``self`` is handed on, so that any attribute may be used."""
_FILLS = frozenset({"append", "extend", "add", "update", "setdefault", "insert", "pop", "popitem", "clear"})


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code itself, and that of every function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from nested_codes(constant)


@lru_cache(maxsize=512)
def operations(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    steps = (step for inner in nested_codes(code) for step in dis.get_instructions(inner))
    return tuple(step for step in steps if step.opname != "EXTENDED_ARG")


@lru_cache(maxsize=512)
def global_names(code: types.CodeType) -> tuple[str, ...]:
    """The globals that the code reads, in order."""
    return tuple(dict.fromkeys(step.argval for step in operations(code) if step.opname == "LOAD_GLOBAL"))


def imported_names(code: types.CodeType) -> list[str]:
    return [step.argval for step in operations(code) if step.opname == "IMPORT_NAME"]


def assigned_names(code: types.CodeType, *, attributes: bool = False) -> set[str]:
    """The globals that the code assigns, and perhaps the attributes."""
    stores = ("STORE_GLOBAL", "STORE_ATTR") if attributes else ("STORE_GLOBAL",)
    return {step.argval for step in operations(code) if step.opname in stores}


def assigned_before_read(code: types.CodeType) -> set[str]:
    """The globals that the code assigns without needing an earlier value, as ``calls += 1`` would."""
    first = {step.argval: step.opname for step in reversed(operations(code)) if step.opname.endswith("_GLOBAL")}
    return {name for name, operation in first.items() if operation == "STORE_GLOBAL"}


def changed_names(code: types.CodeType) -> set[str]:
    """The globals and attributes that the code assigns, or whose objects it fills."""
    found, steps = set(), list(operations(code))
    for at, step in enumerate(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            found.add(step.argval)
        if step.opname == "STORE_ATTR" or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _FILLS):
            reach = 1
        elif step.opname == "STORE_SUBSCR":
            # The key is loaded between the container and the store. In `a[key] += value`, so is the value.
            reach = 12 if steps[at - 1].opname.startswith(("SWAP", "ROT")) else 4
        else:
            continue
        found.update(
            item.argval for item in steps[max(at - reach, 0) : at] if item.opname in ("LOAD_GLOBAL", "LOAD_ATTR")
        )
    return found


def parts_used(code: types.CodeType, name: str) -> Iterator[tuple[str | None, bool]]:
    """For each use of a name: the one key or attribute that it takes, if that is all, and whether it sets it."""
    steps = list(operations(code))
    for at, step in enumerate(steps[:-2]):
        if step.argval != name or step.opname not in ("LOAD_GLOBAL", "LOAD_ATTR"):
            continue
        first, second = steps[at + 1 : at + 3]
        is_item = second.opname in ("BINARY_SUBSCR", "STORE_SUBSCR") or second.argrepr == "[]"
        if first.opname == "LOAD_CONST" and type(first.argval) is str and is_item:
            yield first.argval, second.opname == "STORE_SUBSCR"
        elif first.argval == "get" and second.opname == "LOAD_CONST" and type(second.argval) is str:
            yield second.argval, False
        elif first.opname in ("LOAD_ATTR", "STORE_ATTR"):
            yield f".{first.argval}", first.opname == "STORE_ATTR"
        else:
            yield None, False
    if any(step.argval == name and step.opname in ("LOAD_GLOBAL", "LOAD_ATTR") for step in steps[-2:]):
        yield None, False


def always_reads(code: types.CodeType, name: str) -> bool:
    """Whether it reads a global before any branch, and handles no error."""
    if getattr(code, "co_exceptiontable", b""):
        return False
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL" and step.argval == name:
            return True
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            break
    return False


def global_attributes(code: types.CodeType) -> set[tuple[str, str]]:
    """Each ``name.attribute`` that the code reads from a global."""
    return {
        (first.argval, second.argval)
        for first, second in pairwise(operations(code))
        if first.opname == "LOAD_GLOBAL" and second.opname in ("LOAD_ATTR", "LOAD_METHOD")
    }


def own_attributes(function: types.FunctionType, cls: type) -> tuple[str, ...]:
    """The attributes of ``self`` that a method uses, also through other methods and properties of its class."""
    used: dict[str, None] = {}
    pending = [function]
    while pending:
        for name in _direct_attributes(pending.pop().__code__):
            if name not in used:
                used[name] = None
                member = reflect.class_attribute(cls, name)
                member = member.fget if type(member) is property else member
                if type(member) is types.FunctionType:
                    pending.append(member)
    return tuple(used)


def _direct_attributes(code: types.CodeType) -> Iterator[str]:
    if not code.co_argcount or "super" in code.co_names:
        yield ESCAPES
        return
    this = code.co_varnames[0]
    for step, following in pairwise(operations(code)):
        loads = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
        names = step.argval if type(step.argval) is tuple else (step.argval,)  # Python 3.13 fuses two loads
        if not loads or this not in names:
            continue
        if names[-1] == this and following.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            yield following.argval
        elif following.opname != "BUILD_TUPLE" or this not in code.co_cellvars:  # not merely making a closure
            yield ESCAPES
