"""Statements that set up an installed library for the whole process, which a new worker has not run."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz.repair.inference.effects import calls_in, is_pure
from ipython_pickleviz.repair.syntax.document import parent
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import global_names

_SETTERS = re.compile(
    r"torch\.set_default_dtype|cv2\.setNumThreads|\w+\.set_(audio|image|video)_backend|csv\.field_size_limit"
)
"""Known to be harmless in each worker."""
_SETTING = re.compile(r"(?i)set|register|unregister|enable|disable|use|config|install|patch|init")
_OF_THIS_PROCESS = re.compile(
    r"(?i)^(sys|logging|warnings|matplotlib|seaborn|plotly|IPython)\.|multiprocessing|^torch\.(cuda|distributed|backends)"
    r"|seed|print|verbosity|progress|threads|^pandas\.(set_option|options)|matmul|deterministic|anomaly"
)
"""Settings that are not meant for workers, or do not bear on what they compute."""


def library_set_by(program: Program, statement: ast.stmt) -> str:
    """Return the installed package whose behaviour a statement sets for the whole process, if it does only that."""
    name = ""
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Attribute):
        name = program.dotted(target) if is_pure(program, statement.value) else ""
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        name = called if _SETTERS.fullmatch(called := program.dotted(statement.value.func)) else ""
    package = name.partition(".")[0]
    if not name or program.module(package) or (isinstance(statement, ast.Assign) and _OF_THIS_PROCESS.search(name)):
        return ""
    return package if all(program.dotted(use) for use in global_names(statement)) else ""


def unknown_setters(program: Program, statement: ast.stmt) -> list[str]:
    """Return the library functions that a statement calls for their effect, and that are named like a setting."""
    calls = (call for call in calls_in(program, statement) if isinstance(parent(call), ast.Expr))
    names = (program.dotted(call.func) for call in calls)
    named = (name for name in names if any(map(_SETTING.match, name.split(".")[1:][-2:])))
    return [name for name in named if not _OF_THIS_PROCESS.search(name) and not program.module(name.partition(".")[0])]
