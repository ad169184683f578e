"""Make locks, queues and shared values in a way that the workers can use."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Replace
from ipython_pickleviz.repair.fixes.holders import is_settled
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import segment
from ipython_pickleviz.repair.syntax.scopes import arguments_of, callee

_MANAGED = {"Lock", "RLock", "Queue", "JoinableQueue", "Event", "Condition", "Semaphore", "BoundedSemaphore", "Barrier"}
_SHARED = _MANAGED | {"Value", "Array", "SimpleQueue"}


def _makers(request: Request, words: set[str]) -> list[ast.Call]:
    makers = request.tracer.makers(request.index, lambda node: callee(node) in words)
    return [node for node in makers if isinstance(node, ast.Call)]


@fixer("use-workers-context")
def use_workers_context(request: Request) -> Change | None:
    """Make the object in the context that starts the workers."""
    method = request.site.target
    makers = _makers(request, _SHARED)
    if request.problem.elsewhere or method not in ("spawn", "forkserver") or not makers:
        return None
    change = Change(f"Make the `{callee(makers[0])}` for the workers' start method")
    for call in makers:
        source = call.func.value if isinstance(call.func, ast.Attribute) else None
        if isinstance(source, ast.Call) and callee(source) == "get_context" and source.args:
            change.edits.append(Replace(source.args[0], f'"{method}"'))
        elif source is not None and request.program.dotted(source).endswith("multiprocessing"):
            change.edits.append(Replace(call.func, f'{ast.unparse(source)}.get_context("{method}").{callee(call)}'))
        else:
            module = change.name(request.program, "multiprocessing", call)
            change.edits.append(Replace(call.func, f'{module}.get_context("{method}").{callee(call)}'))
    return _replaced(request, change, makers, f'get_context("{method}")')


def _replaced(request: Request, change: Change, makers: list[ast.Call], source: str) -> Change:
    """Put a new object with the same contents in place of the one that exists. What a queue holds cannot be read."""
    call = makers[0]
    given = arguments_of(call)
    known = callee(call) in ("Lock", "RLock", "Event", "Value", "Array") and len(makers) == 1
    if not known or not all(is_settled(request.program, item) for item in given):
        return change
    arguments = ", ".join(map(segment, [*call.args, *call.keywords]))
    return request.converted(
        change, f'_objects.shared($, __import__("multiprocessing").{source}.{callee(call)}({arguments}))'
    )


@fixer("use-manager")
def use_manager(request: Request) -> Change | None:
    """Give a pool's tasks a lock or queue that a manager holds, since only such a one can travel with a task."""
    in_process = any(base.startswith("multiprocessing.") for base in request.blamed.bases)
    held = any(
        thing.kind == "instance" and thing.definition.origin not in ("stdlib", "installed")
        for thing in request.chain[: request.index]
    )
    locked = any(node.attr == "get_lock" for node in request.program.nodes(ast.Attribute))  # a proxy has none
    makers = [call for call in _makers(request, _MANAGED | {"Value"}) if callee(call) != "Value" or not locked]
    does = request.site.does
    if does.supposed or does.fetches_items or not makers or (held and not in_process):
        return None
    if request.site.action in ("hash", "copy", "return"):
        return None
    change = Change(f"Let a `multiprocessing.Manager` hold the `{callee(makers[0])}`")
    change.notes.append("This starts a manager process, through which every use of it passes.")
    for call in makers:
        module = change.name(request.program, "multiprocessing", call)
        change.edits.append(Replace(call.func, f"{module}.Manager().{callee(call)}"))
    return _replaced(request, change, makers, "Manager()")
