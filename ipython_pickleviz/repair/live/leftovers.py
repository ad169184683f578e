"""What Undo leaves in the kernel.

A cell that ran after the repair has made classes, functions and objects from the repaired code. Those stay, and so do
the imports and helpers that they need. The user is told which cells bring the old code back.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Mapping, Sequence
from typing import Any

from ipython_pickleviz.objects import bytecode


def remove_unused(namespace: dict[str, Any], names: Sequence[str]) -> None:
    """Remove these globals, unless a function that stays reads them or an object holds them."""
    added = {name: namespace.pop(name) for name in dict.fromkeys(names)}
    if not added:
        return
    gc.collect()  # the methods that Undo has just taken off their classes
    needed = [name for name in added if _is_held(added, name, namespace)]
    everything = gc.get_objects()
    kinds = {id(type(obj)) for obj in everything}
    needed += [name for name in added if id(added[name]) in kinds and _functions_of(added[name], namespace)]
    own = {id(function) for value in added.values() for function in _functions_of(value, namespace)}
    functions = [obj for obj in everything if _is_of(obj, namespace) and id(obj) not in own]
    needed += [name for function in functions for name in bytecode.global_names(function.__code__)]
    for name in needed:
        if name in added:
            namespace[name] = added.pop(name)
            for function in _functions_of(namespace[name], namespace):
                needed += bytecode.global_names(function.__code__)


def _is_held(added: dict[str, Any], name: str, namespace: dict[str, Any]) -> bool:
    """Whether something holds a new function, as a ``defaultdict`` or a ``partial`` does."""
    return _is_of(added[name], namespace) and any(holder is not added for holder in gc.get_referrers(added[name]))


def _is_of(obj: object, namespace: dict[str, Any]) -> bool:
    return type(obj) is types.FunctionType and obj.__globals__ is namespace


def _functions_of(value: Any, namespace: dict[str, Any]) -> list[types.FunctionType]:
    """Return the function itself, or the methods of a class, if they were defined in this namespace."""
    members = vars(value).values() if issubclass(type(value), type) else [value]
    return [member for member in members if _is_of(member, namespace)]


def inputs_of(shell: Any) -> Sequence[str]:
    """Return the source of each input so far, by its number."""
    return getattr(getattr(shell, "history_manager", None), "input_hist_raw", ())


def cells_run_since(inputs: Sequence[str], first: int, sources: Mapping[str, str]) -> dict[str, int]:
    """Return which of these cells have run since an input, in that order, and as which input they last did.

    A checked cell is left out: it runs after every repair, and after Undo it can only fail again.
    """
    numbers = {source.strip(): number for number, source in enumerate(inputs) if number >= first}
    plain = {key: source.strip() for key, source in sources.items() if not source.lstrip().startswith("%%picklecheck")}
    found = {key: numbers[source] for key, source in plain.items() if source in numbers}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def advice_on(stale: Mapping[str, int]) -> str:
    """Return the sentence that names the cells which `cells_run_since` has found, if there are any."""
    if not stale:
        return ""
    cells = ", ".join(f"In [{number}]" for number in stale.values())
    them = "it" if len(stale) == 1 else "them"
    return (
        f"{cells} ran after the repair, so the kernel still has repaired code from {them}. "
        f"To get the old code back, run {them} again, and then the cells that use {them}."
    )
