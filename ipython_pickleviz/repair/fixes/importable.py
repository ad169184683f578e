"""Give a class or function a name under which workers can import it."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.share import check_pool
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import document_of, start
from ipython_pickleviz.repair.syntax.scopes import home


@fixer("move-definition")
def move_to_module(request: Request) -> Change | None:
    """Move what a cell defines into a module, or what a script defines under its guard above the guard."""
    wanted, main = request.definition, request.tracer.main
    name = wanted.qualname.partition(".")[0]
    source = request.program.definition(wanted)
    at = source or (main.tree if main else None)
    if at is None or wanted.origin not in ("notebook", "script") or not request.program.bindings(name, at):
        return None
    if not request.needs_module and wanted.origin == "script":
        raise CannotFixError(f"the workers were started before `{name}` was defined; start them after it")
    earlier = [node for node in request.program.bindings(name, at) if isinstance(node, ast.Name)]
    if wanted.origin == "script" and source and any(start(node) < start(source) for node in earlier):
        raise CannotFixError(f"`{name}` means something else further up; give one of the two another name")
    check_pool(request, [])
    return moved(name, at)


def moved(name: str, at: ast.AST) -> Change:
    """Return the change that puts a global of a cell or a script where workers can import it."""
    where = "into a module that workers can import" if document_of(at).kind == "cell" else "above the `__main__` guard"
    change = Change(f"Move `{name}` {where}", moves=True)
    change.export(name, at)
    return change


@fixer("move-definition")
def move_class(request: Request) -> Change | None:
    """Where a notebook's class does not survive being sent by value, let it travel by name."""
    own = (thing.definition for thing in request.chain[::-1] if thing.kind in ("instance", "class"))
    source = next(filter(None, (request.program.definition(item) for item in own if item.origin == "notebook")), None)
    if request.by_name or source is None or not isinstance(home(source), ast.Module):
        return None
    return moved(source.name, source)
