"""Culprits whose state can be neither sent nor made again, so that no edit is right."""

from __future__ import annotations

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import NO_EDIT, Request, fixer


def is_pointer(request: Request) -> bool:
    """A library's function holds a pointer too, but that can be looked up again."""
    return "containing pointers" in request.culprit.error and not request.blamed.is_a("_ctypes.CFuncPtr")


@fixer(NO_EDIT)
def explain_pointer(_: Request) -> Change | None:
    raise CannotFixError(
        "it points into this process's memory, and nothing says how much lies there; "
        "keep the data in a NumPy array or a tensor, and take the pointer from that in each process"
    )
