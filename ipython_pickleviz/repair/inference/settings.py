"""Statements that set up an installed library for the whole process, which a new worker has not run."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz.repair.inference.effects import calls_in, is_pure
from ipython_pickleviz.repair.syntax.document import find, parent
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import callee, global_names, value_of

_SETTERS = re.compile(
    r"torch\.set_default_dtype|cv2\.setNumThreads|\w+\.set_(audio|image|video)_backend|csv\.field_size_limit"
    r"|decimal\.setcontext|numpy\.seterr|torch\.set_default_tensor_type"
)
"""Known to be harmless in each worker."""
_SETTING = re.compile(r"(?i)set|register|unregister|enable|disable|use|config|install|patch|init")
_OF_THIS_PROCESS = re.compile(
    r"(?i)^(sys|logging|warnings|matplotlib|seaborn|plotly|IPython)\.|multiprocessing|^torch\.(cuda|distributed|backends)"
    r"|seed|print|verbosity|progress|threads|^pandas\.(set_option|options)|matmul|deterministic|anomaly|^os\.environ"
    r"|get_ipython"
)
"""Settings that are not meant for workers, or do not bear on what they compute."""


def setting_of(program: Program, statement: ast.stmt) -> str:
    """Return the full name of the setting that a statement makes, wherever its value comes from."""
    name = ""
    if isinstance(statement, (ast.Assign, ast.AugAssign)):
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        if not isinstance(target, ast.Name):
            name = _in_library(program, target.value if isinstance(target, ast.Subscript) else target)
        if _OF_THIS_PROCESS.search(name):
            return ""
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        name = called if _SETTERS.fullmatch(called := program.dotted(statement.value.func)) else ""
    return "" if not name or program.module(name.partition(".")[0]) else name


def _in_library(program: Program, node: ast.expr) -> str:
    """Like `Program.dotted`, but it also follows variables and getters, as in ``context = decimal.getcontext()``."""
    if name := program.dotted(node):
        return name
    if isinstance(node, ast.Attribute):
        return f"{base}.{node.attr}" if (base := _in_library(program, node.value)) else ""
    if isinstance(node, ast.Call) and callee(node).startswith("get") and not node.args and not node.keywords:
        return f"{getter}()" if (getter := _in_library(program, node.func)) else ""
    binding = program.binding(node.id, node) if isinstance(node, ast.Name) else None
    if binding and program.bound_at(binding) <= program.order(node) and (value := value_of(binding)):
        return _in_library(program, value)
    return ""


def library_set_by(program: Program, statement: ast.stmt) -> str:
    """Return the installed package whose behaviour a statement sets for the whole process, if it does only that."""
    if isinstance(statement, ast.Assign):
        if not program.dotted(statement.targets[0]) or not is_pure(program, statement.value):
            return ""
    elif not isinstance(statement, ast.Expr):
        return ""
    package = setting_of(program, statement).partition(".")[0]
    return package if package and all(program.dotted(use) for use in global_names(statement)) else ""


def settings_in(program: Program, statement: ast.stmt) -> list[str]:
    """Return all that a statement seems to set in libraries, also by the user's functions that it calls."""
    functions = filter(None, map(program.called, calls_in(program, statement)))
    inner = (node for root in (statement, *functions) for node in find(root, ast.stmt))
    return [*filter(None, (setting_of(program, node) for node in inner)), *unknown_setters(program, statement)]


def unknown_setters(program: Program, statement: ast.stmt) -> list[str]:
    """Return the library functions that a statement calls for their effect, and that are named like a setting."""
    calls = (call for call in calls_in(program, statement) if isinstance(parent(call), ast.Expr))
    names = (program.dotted(call.func) for call in calls)
    named = (name for name in names if any(map(_SETTING.match, name.split(".")[1:][-2:])))
    return [name for name in named if not _OF_THIS_PROCESS.search(name) and not program.module(name.partition(".")[0])]
