"""The fix for an object that is nested too deeply."""

from __future__ import annotations

import sys

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert
from ipython_pickleviz.repair.fixes.library import setting_place
from ipython_pickleviz.repair.fixes.loading import library_string
from ipython_pickleviz.repair.request import Request, fixer

_LIMIT = 20_000


@fixer("raise-recursion-limit")
def raise_limit(request: Request) -> Change | None:
    """Raise the recursion limit, which the C pickler obeys before Python 3.12."""
    if (
        (request.by_name and sys.version_info >= (3, 12))
        or sys.getrecursionlimit() >= _LIMIT
        or sys.platform == "win32"
        or library_string(request) is not None  # the depth is that of a whole document
    ):
        return None
    at = setting_place(request)
    change = Change("Raise the recursion limit")
    change.edits.append(Insert(at, f"{change.name(request.program, 'sys', at)}.setrecursionlimit({_LIMIT:_})"))
    change.notes.append("This is enough for about 6,000 nested objects. Runaway recursion then takes longer to stop.")
    return change
