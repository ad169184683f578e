"""Reopen a handle whose library refuses to open one file twice in a process, as lmdb does.

A forked worker counts as having it open, so it keeps the one that it inherits. Only a pickled copy opens its own.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import replace

from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.edits.change import Change, Restore
from ipython_pickleviz.repair.edits.ops import AddArgument, Append, Insert, Op, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.recipe import Recipe
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import indent, outermost, segment

_OPENER = '''\
{table} = {weakref}.WeakValueDictionary()


def {name}(path, *args, **kwargs):
    """Return the one that this process has open, if any: {library} refuses to open a folder twice."""
    key = {os}.path.realpath(path)
    env = {table}.get(key)
    if env is not None:
        try:
            env.info()
            return env
        except {library}.Error:  # it has been closed
            pass
    env = {table}[key] = {opener}(path, *args, **kwargs)
    return env'''


def openers(request: Request, recipe: Recipe) -> list[ast.Call]:
    """Return the calls of a recipe that could not be made a second time in one process."""
    program, record = request.program, known(request.blamed.bases)
    calls = (call for node in recipe.nodes for call in effects.calls_in(program, node))
    return [call for call in calls if record.opens_once and program.dotted(call.func) in record.opened_by]


def reopen(request: Request, change: Change, recipe: Recipe, restore: Restore, *, on_demand: bool) -> Change:
    """Complete a change whose ``restore`` would repeat the recipe as a copy is loaded."""
    if request.problem.rule == "shared-handle":
        raise CannotFixError("a forked worker cannot open it a second time; open it only in the workers")
    on_demand = on_demand and classes.class_variable([restore.owner], restore.attribute) is None
    # A pool's forked worker has the parent's open when a copy arrives, and what is passed in may have other holders.
    may_be_open = request.is_task or not on_demand or bool(restore.condition)
    if may_be_open and not request.program.cells:
        for call in openers(request, recipe):
            rename = _open_through_table(request, change, call)
            restore = replace(restore, load=tuple(map(rename, restore.load)))
    elif not on_demand or (request.is_task and request.site.target == "fork"):
        raise CannotFixError("it is open here, and cannot be opened a second time; open it only in the workers")
    if on_demand:
        change.edits.append(Append(restore.owner, _on_demand(request, change, restore)))
        restore = replace(restore, load=())
    change.restores.append(restore)
    return change


def _on_demand(request: Request, change: Change, restore: Restore) -> str:
    """An object that has the attribute never reaches a ``cached_property``, so only a copy runs this."""
    target = f"self.{restore.attribute}"
    *steps, last = restore.load
    is_plain = last.startswith(f"{target} = ") and not any(target in step for step in steps)
    steps += [f"return {last.removeprefix(f'{target} = ')}"] if is_plain else [last, f"return {target}"]
    about = '"""Opened at first use in a spawned worker. A forked one keeps that of its parent."""'
    decorator = change.name(request.program, "functools:cached_property", restore.owner)
    return f"@{decorator}\ndef {restore.attribute}(self):\n" + indent("\n".join([about, *steps]))


def _open_through_table(request: Request, change: Change, call: ast.Call) -> Callable[[str], str]:
    """Have a call, and the copies of it that the change makes, go through a function that opens each path once."""
    program, opener, at = request.program, segment(call.func), outermost(call)
    library = program.dotted(call.func).partition(".")[0]
    name, table = (program.fresh(wish, (at, wish), call) for wish in (f"open_{library}", f"_OPEN_{library.upper()}"))
    modules = {module: change.name(program, module, at) for module in ("os", "weakref")}
    spelled = change.name(program, library, at)
    pattern = re.compile(rf"(?<![\w.]){re.escape(opener)}\b")

    def rename(text: str) -> str:
        return pattern.sub(name, text)

    def renamed(edit: Op) -> Op:
        if isinstance(edit, AddArgument):
            return replace(edit, value=rename(edit.value))
        return replace(edit, text=rename(edit.text)) if isinstance(edit, Insert) and table not in edit.text else edit

    text = _OPENER.format(name=name, table=table, opener=opener, library=spelled, **modules)
    change.edits = [Insert(at, text), *map(renamed, change.edits), Replace(call.func, name)]
    return rename
