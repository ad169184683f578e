"""Where two states differ. The words name paths, types, dtypes and shapes, and never a value."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from ipython_pickleviz.proof.state import COMPILED, Part, State, Weight


@dataclass
class Differences:
    found: dict[str, str] = field(default_factory=dict)
    """How it differs, by path, nearest to the top first."""
    unknown: list[str] = field(default_factory=list)
    """The paths that could not be compared."""
    unshared: list[str] = field(default_factory=list)
    """The paths of memory that was shared, and is a copy."""


def differences(before: State, after: State, counted: Collection[Weight]) -> Differences:
    """Below a step whose weight is not ``counted``, a difference only makes that step unknown."""
    result = Differences()
    waiting: deque[tuple[str, int, int, str]] = deque([("", 0, 0, "")])
    seen = set[tuple[int, int, bool]]()
    while waiting:
        path, left, right, excused = waiting.popleft()
        old, new = before.parts[left], after.parts[right]
        if (left, right, bool(excused)) in seen or "ignored" in (old.form, new.form):
            continue
        seen.add((left, right, bool(excused)))
        how = _how(old, new)
        if old.is_shared and not new.is_shared:
            result.unshared.append(path)
        is_compiled_elsewhere = old.kind != new.kind and COMPILED in (old.kind, new.kind)
        if "unread" in (old.form, new.form) or is_compiled_elsewhere or (how and excused):
            result.unknown.append(excused or path)
            continue
        if how:
            result.found.setdefault(path, how)
        if how and old.kind != new.kind:
            continue
        for suffix, (position, weight) in old.below.items():
            if suffix in new.below:
                uncounted = "" if weight in counted else path or suffix
                waiting.append((path + suffix, position, new.below[suffix][0], excused or uncounted))
            elif old.kind != new.kind and old.form != "object":
                continue
            elif old.form == "code":
                if before.parts[position].form in ("value", "object"):
                    result.unknown.append(excused or path + suffix)
            elif excused or weight not in counted:
                result.unknown.append(excused or path + suffix)
            elif not how:
                result.found.setdefault(path + suffix, "is missing")
    result.unknown = list(dict.fromkeys(result.unknown))
    return result


def _how(old: Part, new: Part) -> str:
    if old.kind == new.kind:
        return "" if old.digest == new.digest else "has another value" if old.kind != "file" else "reads other data"
    if (
        old.kind.startswith("stored array") and old.kind.partition(" of ")[2] == new.kind.partition(" of ")[2]
    ):  # it was read
        return "" if old.digest == new.digest else "has another value"
    if {old.kind.split()[0], new.kind.split()[0]} == {"iterator", "sequence"}:  # only its start was read
        return ""
    if old.form == new.form == "object" and old.below.keys() <= new.below.keys():  # a subclass
        return ""
    return f"is {new.kind}" if new.kind == "not defined" else f"is {new.kind}, not {old.kind}"
