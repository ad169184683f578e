"""Let workers import a file that the notebook has loaded in some other way than by ``import``."""

from __future__ import annotations

import ast
import importlib.util
import json
import os
import re
from pathlib import Path

from ipython_pickleviz.objects.origins import module_file
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import Document, segment, statement_of
from ipython_pickleviz.repair.syntax.modules import relative
from ipython_pickleviz.repair.syntax.scopes import callee, value_of

_OTHERS = "Other modules in that folder become importable too."


@fixer("extend-sys-path")
def extend_path(request: Request) -> Change | None:
    """Let workers find a module that was loaded by its file, or from a folder no longer on ``sys.path``."""
    module = request.definition.module
    file = module_file(module)
    tail = module.replace(".", os.sep)
    ending = next((end for end in (f"{tail}.py", f"{tail}{os.sep}__init__.py") if file.endswith(os.sep + end)), None)
    if ending is None or "No module named" not in request.culprit.error:
        return None
    statement = request.crossing_statement()
    change = Change(f"Put the folder of `{module}` on `sys.path`", [_OTHERS])
    change.edits.append(Insert(statement, _on_path(request, change, file.removesuffix(ending), statement)))
    return change


@fixer("load-by-own-name")
def load_by_own_name(request: Request) -> Change | None:
    """Load a file under the name by which a worker would import it, where a spec gives it another or none."""
    program, place = request.program, request.definition.place
    file = _importable(program.locate(place)[0]) if place else None
    if file is None:
        return None
    for call in program.nodes(ast.Call):
        spec = next((node for node in request.tracer.follow(call.args[:1]) if isinstance(node, ast.Call)), None)
        statement = statement_of(call)
        if callee(call) != "module_from_spec" or callee(spec) != "spec_from_file_location" or not spec or not spec.args:
            continue
        names = [getattr(node, "value", None) for node in request.tracer.follow(spec.args[:1])]
        targets = [node for node in getattr(statement, "targets", ()) if isinstance(node, ast.Name)]
        if request.definition.module in names and targets and value_of(targets[0]) is call:
            change = Change(f"Load `{file.name}` under its own name", [f"Its `__name__` is `{file.stem}`.", _OTHERS])
            change.alters = True  # the names in its spec and its classes
            system = change.name(program, "sys", call)
            register = f"{system}.modules[{segment(call.args[0])}.name] = {targets[0].id}"
            text = f"{register}\n{_on_path(request, change, str(file.parent), call)}"
            change.edits += [Replace(spec.args[0], f'"{file.stem}"'), Insert(statement, text, after=True)]
            return change
    return None


def _importable(document: Document | None) -> Path | None:
    """Return a document's file, if a module of its name would hide no other."""
    if document is None or document.kind == "cell" or not re.fullmatch(r"[\w-]+", (file := Path(document.key)).stem):
        return None
    try:
        spec = importlib.util.find_spec(file.stem)
    except ValueError:
        return None
    return file if spec is None or os.path.realpath(spec.origin or "") == document.key else None


def _on_path(request: Request, change: Change, folder: str, at: ast.AST) -> str:
    system, paths = (change.name(request.program, name, at) for name in ("sys", "os"))
    return f"{system}.path.append({paths}.path.abspath({json.dumps(relative(folder), ensure_ascii=False)}))"
