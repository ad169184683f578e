"""Memoryviews and ctypes pointers. One into its holder's own data is taken again there, so that the two stay one."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.holders import Holder
from ipython_pickleviz.repair.request import NO_EDIT, Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import find
from ipython_pickleviz.repair.syntax.scopes import callee, function_of, value_of

POINTERS = "containing pointers"
"""From the error that ctypes raises."""
_AROUND_ARGUMENT = ("memoryview", "pointer", "from_buffer", "as_ctypes")
_AROUND_RECEIVER = ("cast", "toreadonly", "data_as")


def is_pointer(request: Request) -> bool:
    """Whether the blamed object is a bare pointer. A library's function or object that holds one can be made again."""
    is_bare = request.blamed.is_a("_ctypes._CData") and not request.blamed.is_a("_ctypes.CFuncPtr")
    return POINTERS in request.culprit.error and is_bare


@fixer(NO_EDIT)
def explain_pointer(_: Request) -> Change | None:
    raise CannotFixError(
        "it points into this process's memory, and nothing says how much lies there; "
        "keep the data in a NumPy array, and take the pointer from that in each process"
    )


def own_view(holder: Holder) -> ast.expr | None:
    """Return the one expression that makes the attribute a view of, or a pointer into, another attribute."""
    request = holder.request
    if not holder.is_direct or not (request.blamed.is_a("memoryview") or is_pointer(request)):
        return None
    stores = _stores(holder, holder.attribute)
    view = value_of(stores[0]) if len(stores) == 1 else None
    data = _attribute_for(holder, _viewed(holder, view))
    if view is None or data in ("", holder.attribute):
        return None
    # If the data or an offset is replaced without the view, the view goes on showing what it did.
    for name in {holder.attribute, data, *(node.attr for node in classes.own_attributes(view))}:
        assignments = _stores(holder, name)
        if len(assignments) > 1 or _is_set_from_outside(holder, name):
            return None
        if assignments and not _is_set_together(assignments[0], stores[0]):
            return None
    return view


def _stores(holder: Holder, name: str) -> list[ast.Attribute]:
    return [node for node in classes.stores(holder.lineage, name) if not classes.is_blank(value_of(node))]


def _is_set_together(data: ast.Attribute, view: ast.Attribute) -> bool:
    return function_of(data) is function_of(view) or classes.in_constructor(data)


def _is_set_from_outside(holder: Holder, name: str) -> bool:
    stores = (node for node in holder.request.program.nodes(ast.Attribute) if isinstance(node.ctx, ast.Store))
    return any(node.attr == name and not classes.is_self(node.value) for node in stores)


def _viewed(holder: Holder, view: ast.expr | None) -> ast.expr | None:
    """Return the expression for the object whose memory is shown, without a copy."""
    while isinstance(view, ast.Subscript):
        view = view.value
    if not isinstance(view, ast.Call):
        is_part = isinstance(view, ast.Attribute) and view.attr in ("ctypes", "data", "buf")
        return view.value if isinstance(view, ast.Attribute) and is_part and not classes.is_self(view.value) else view
    if holder.request.program.dotted(view.func) == "ctypes.cast" and view.args:
        return None if _may_be_address(holder, view.args[0]) else _viewed(holder, view.args[0])
    if callee(view) in _AROUND_ARGUMENT and view.args:
        return _viewed(holder, view.args[0])
    if callee(view) in _AROUND_RECEIVER and isinstance(view.func, ast.Attribute):
        return _viewed(holder, view.func.value)
    return None


def _may_be_address(holder: Holder, value: ast.expr) -> bool:
    """A plain number would travel as it is, and point to nothing in a worker."""
    if not isinstance(value, ast.Name) and not (isinstance(value, ast.Attribute) and classes.is_self(value.value)):
        return False
    calls = [node for node in holder.request.tracer.follow([value]) if isinstance(node, ast.Call)]
    arrays = (find(call.func, ast.BinOp) or callee(call) == "create_string_buffer" for call in calls)
    return not calls or not all(arrays)


def _attribute_for(holder: Holder, data: ast.expr | None) -> str:
    """Return the attribute that holds an object, which the source names as that or by a local variable."""
    if isinstance(data, ast.Attribute) and classes.is_self(data.value):
        return data.attr
    if not isinstance(data, ast.Name):
        return ""
    program = holder.request.program
    for node in classes.own_attributes(function_of(data) or data):
        kept = value_of(node)
        if isinstance(kept, ast.Name) and program.binding(kept.id, kept) is program.binding(data.id, data):
            return node.attr
    return ""
