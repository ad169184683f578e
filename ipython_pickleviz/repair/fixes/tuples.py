"""Let a named tuple whose fields are known only at run time travel as its fields and values."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace, Wrap
from ipython_pickleviz.repair.fixes.dynamic import local_maker, type_name
from ipython_pickleviz.repair.fixes.holders import Holder
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import enclosing, find, parent, segment, statement_of, top_statement
from ipython_pickleviz.repair.syntax.scopes import callee, value_of
from ipython_pickleviz.repair.wording import snake


@fixer("namedtuple-by-fields")
def send_by_fields(request: Request) -> Change | None:
    """Have a cached function make the class from its fields, in whichever process needs it."""
    return _for_own_class(request) or _for_rows(request)


def _for_own_class(request: Request) -> Change | None:
    """For a class that the user's own ``namedtuple`` call makes."""
    call = local_maker(request)
    if call is None or callee(call) != "namedtuple" or len(call.args) != 2 or call.keywords:
        return None
    change, maker, _ = _helpers(request, call, type_name(call), segment(call.func))
    sources = request.tracer.follow([call.args[1]])
    is_text = any(isinstance(node, (ast.JoinedStr, ast.Constant)) or callee(node) == "join" for node in sources)
    fields = segment(call.args[1]) if is_text else f"tuple({segment(call.args[1])})"
    change.edits.append(Replace(call, f"{maker}({fields})"))
    owner = enclosing(call, ast.ClassDef)
    kept = [node for node in classes.own_attributes(statement_of(call)) if value_of(node) is call]
    for index in range(len(request.chain)):
        lineage = request.tracer.lineage(index)
        if kept and owner in lineage:
            holder = Holder(request, index, lineage, kept[0].attr)
            change.restores.append(
                holder.restore(f"{holder.target}._fields", [f"{holder.target} = {maker}({holder.target})"])
            )
    return change


def _for_rows(request: Request) -> Change | None:
    """For the rows of ``itertuples``, whose class a library makes."""
    found = (call for root in request.tracer.related for call in find(root, ast.Call))
    calls = [call for call in dict.fromkeys(found) if callee(call) == "itertuples"]
    name = request.definition.qualname
    if not calls or not request.blamed.is_a("tuple") or not request.definition.module.startswith("pandas."):
        return None
    change, _, loader = _helpers(request, min(calls, key=request.program.order), name, "")
    for call in calls:
        if isinstance(above := parent(call), ast.Call) and ast.unparse(above.func) == "list":
            change.edits.append(Replace(above, f"[{loader}(row._fields, row) for row in {segment(call)}]"))
        else:
            change.edits.append(Wrap(call, f"({loader}(row._fields, row) for row in ", ")"))
    return change


def _helpers(request: Request, at: ast.Call, name: str, factory: str) -> tuple[Change, str, str]:
    """Return a change that defines two functions: one makes the class for some fields, the other an instance."""
    program = request.program
    maker, loader = (program.fresh(f"{snake(name)}_{part}", (at, part), at) for part in ("class", "from_values"))
    change = Change(f"Let each `{name}` be sent as its fields and values")
    made = f'{factory}("{name}", fields)'
    if not factory:
        made = f'{change.name(program, "collections:namedtuple", at)}("{name}", fields, rename=True)'
    text = (
        f"@{change.name(program, 'functools', at)}.cache\n"
        f"def {maker}(fields):\n"
        f"    cls = {made}\n"
        f"    cls.__reduce__ = lambda self: ({loader}, (fields, tuple(self)))\n"
        "    return cls\n\n\n"
        f"def {loader}(fields, values):\n"
        f"    return {maker}(fields)(*values)"
    )
    change.edits.append(Insert(top_statement(at), text))
    change.export(maker, at)
    return change, maker, loader
