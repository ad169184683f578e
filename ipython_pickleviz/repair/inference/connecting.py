"""Read the arguments with which a SQLite connection was opened. The connection itself does not tell them."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz.repair.syntax.document import find, parent, statement_of
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import function_of, value_of

_PARAMETERS = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_READ_FROM_CONNECTION = ("database", "isolation_level", "factory")
_CONNECTS = ("sqlite3.connect", "sqlite3.dbapi2.connect")


def is_connect(program: Program, call: ast.Call) -> bool:
    return program.dotted(call.func) in _CONNECTS


def may_be_sent(program: Program, call: ast.Call) -> bool:
    """False for a connection that only has its methods called where it is made, as in order to create a table."""
    statement = statement_of(call)
    variable = next((node for node in find(statement, ast.Name) if value_of(node) is call), None)
    if variable is None:
        return not isinstance(parent(call), ast.Attribute)
    uses = program.uses(variable.id, variable)
    return any(not isinstance(parent(use), ast.Attribute) or function_of(use) is not function_of(call) for use in uses)


def conversions(program: Program, calls: list[ast.Call]) -> set[str | None]:
    """Return the ``detect_types`` of these calls, with ``None`` for one that the source does not show."""
    given = [options_of(program, call) for call in calls]
    return {None if any("*" in name for name in item) else item.get("detect_types", "") for item in given}


def options_of(program: Program, call: ast.Call) -> dict[str, str | None]:
    """Return a template for each further argument of ``sqlite3.connect``, or ``None`` where it is no constant.

    That of ``uri`` is what follows the path, such as ``?mode=ro``.
    """
    given: dict[str, ast.expr] = dict(zip(_PARAMETERS, call.args, strict=False))
    given |= {item.arg or f"**{ast.unparse(item.value)}": item.value for item in call.keywords}
    options = {name: _constant(program, value) for name, value in given.items() if name not in _READ_FROM_CONNECTION}
    options |= {ast.unparse(value): None for value in call.args if isinstance(value, ast.Starred)}
    if len(call.args) > len(_PARAMETERS):
        options[ast.unparse(call.args[-1])] = None
    if options.get("uri") == "False":
        del options["uri"]
    elif options.get("uri"):
        options["uri"] = _query(program, given.get("database"))
    return options


def _settled(program: Program, value: ast.expr) -> ast.expr:
    """Return what a variable was given, if it is assigned only once."""
    bindings = program.bindings(value.id, value) if isinstance(value, ast.Name) else []
    return (value_of(bindings[0]) or value) if len(bindings) == 1 else value


def _constant(program: Program, value: ast.expr) -> str | None:
    if isinstance(value, ast.Name):
        settled = _settled(program, value)
        value = value if value in ast.walk(settled) else settled
    if isinstance(value, ast.Constant) and isinstance(value.value, (int, float)):
        return repr(value.value)
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.BitOr):
        left, right = _constant(program, value.left), _constant(program, value.right)
        return f"{left} | {right}" if left and right else None
    flag = re.fullmatch(r"sqlite3\.([A-Z_]+)", program.dotted(value))
    return f"<sqlite3>.{flag[1]}" if flag else None


def _query(program: Program, address: ast.expr | None) -> str | None:
    ending = _settled(program, address) if address else None
    if isinstance(ending, ast.JoinedStr) and ending.values:
        ending = ending.values[-1]
    elif isinstance(ending, ast.BinOp) and isinstance(ending.op, ast.Add):
        ending = ending.right
    found = re.search(r"\?[\w=&-]+$", str(ending.value)) if isinstance(ending, ast.Constant) else None
    return found[0] if found else None
