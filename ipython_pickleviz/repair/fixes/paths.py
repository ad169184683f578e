"""Let workers import a file that the program has loaded in some other way than by ``import``."""

from __future__ import annotations

import ast
import importlib.util
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ipython_pickleviz.objects.origins import module_file
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import document_of, find, parent, segment, start, statement_of
from ipython_pickleviz.repair.syntax.modules import relative
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    arguments_of,
    callee,
    free_names,
    function_of,
    home,
    keyword,
    last_word,
    value_of,
)

_LOADERS = ("spec_from_file_location", "SourceFileLoader", "load_source")
_MAKERS = ("module_from_spec", "ModuleType", "load_module", "load_source")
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
    if "." not in module and (loading := _loading(request)) and not isinstance(loading.path, ast.Constant):
        return None  # the folder belongs on the path where the file is loaded, which `load_by_own_name` sees to
    statement = request.crossing_statement()
    change = Change(f"Put the folder of `{module}` on `sys.path`", [_OTHERS])
    change.edits.append(Insert(statement, _on_path(request, change, file.removesuffix(ending), statement)))
    return change


@fixer("load-by-own-name")
def load_by_own_name(request: Request) -> Change | None:
    """Load a file under the name by which a worker would import it, where the code that loads it makes one up."""
    program, place, module = request.program, request.definition.place, request.definition.module
    document = program.locate(place)[0] if place else None
    loading = _loading(request)
    if document is None or document.kind == "cell" or loading is None:
        return None
    file, (call, name, path) = Path(document.key), loading
    if not _is_importable(file) or _has_namesake(program, file):
        raise CannotFixError(f"a worker could not find `{file.name}` by that name; rename the file")
    if any(program.imported(node).partition(".")[0] == module for node in program.nodes(ast.alias)):
        raise CannotFixError(f"other code imports it as `{module}`, so its name cannot be changed")
    sources = (program.binding(use.id, use) for use in free_names(path))
    if any(node and home(node) is home(call) and start(node) > start(call) for node in sources):
        return None  # the path is worked out only after the module is made
    change = Change(f"Load `{file.name}` under its own name", [f"Its `__name__` is `{file.stem}`.", _OTHERS])
    change.alters = True  # the names in its spec and its classes
    if isinstance(path, ast.Constant):
        own_name, on_path = f'"{file.stem}"', _on_path(request, change, str(file.parent), call)
    else:  # another run may load another file
        system, paths = (change.name(program, item, call) for item in ("sys", "pathlib:Path"))
        own_name = f"{paths}({segment(path)}).stem"
        on_path = f"{system}.path.append(str({paths}({segment(path)}).resolve().parent))"
    comment = "# A spawned worker imports the file by its own name, from its folder."
    replaced = _name_to_replace(program, loading)
    change.edits += [Insert(statement_of(replaced), f"{comment}\n{on_path}"), Replace(replaced, own_name)]
    _register(program, change, loading, [] if replaced is name else [ast.unparse(name)])
    return change


class _Loading(NamedTuple):
    """A call that makes a module for a file, with the expressions for the module's name and the file's path."""

    call: ast.Call
    name: ast.expr
    path: ast.expr


def _loading(request: Request) -> _Loading | None:
    """Return the code that loads the culprit's module, in whichever of the user's files it stands."""
    program, module = request.program, request.definition.module
    for file in program.module_names:
        program.document(file)
    follow = request.tracer.follow
    given = {item: follow([item.name]) for call in program.nodes(ast.Call) if (item := _as_loading(call))}
    named = [item for item in given if module in (getattr(node, "value", None) for node in given[item])]
    computed = [item for item in given if not any(isinstance(node, ast.Constant) for node in given[item])]
    found = named or computed
    return found[0] if len(found) == 1 else None


def _as_loading(call: ast.Call) -> _Loading | None:
    given = arguments_of(call)
    if callee(call) in _LOADERS and len(given) > 1:
        path = keyword(call, "location") or keyword(call, "path") or given[1]
        return _Loading(call, keyword(call, "name") or keyword(call, "fullname") or given[0], path)
    if callee(call) == "ModuleType" and given:  # then filled by `exec(compile(source, path, "exec"), ...)`
        compiled = [item for item in _calls_from(call) if callee(item) == "compile" and len(item.args) > 1]
        return _Loading(call, given[0], compiled[0].args[1]) if compiled else None
    return None


def _calls_from(call: ast.Call) -> list[ast.Call]:
    """Return the calls of the same function or file, from this one's statement on."""
    scope = function_of(call) or document_of(call).tree
    return [item for item in find(scope, ast.Call) if start(item) >= start(statement_of(call))]


def _name_to_replace(program: Program, loading: _Loading) -> ast.expr:
    """Return the value of a variable that holds the name, if the path is known there already. Else the name itself."""
    name = loading.name
    bindings = program.bindings(name.id, name) if isinstance(name, ast.Name) else []
    value = value_of(bindings[0]) if len(bindings) == 1 and function_of(name) else None
    if value is None or function_of(value) is not function_of(name):
        return name
    sources = (node for use in free_names(loading.path) for node in program.bindings(use.id, use))
    return value if all(program.bound_at(node) < program.order(value) for node in sources) else name


def _register(program: Program, change: Change, loading: _Loading, keys: list[str]) -> None:
    """Put the module into ``sys.modules``, where pickle looks for it, unless it is there under one of these keys."""
    made = next((call for call in _calls_from(loading.call) if callee(call) in _MAKERS), None)
    if made and callee(made) in ("load_module", "load_source"):
        return  # these older functions do so themselves
    targets = getattr(parent(made), "targets", ()) if made else ()
    variable = next((node.id for node in targets if isinstance(node, ast.Name)), None)
    if made is None or variable is None:
        raise CannotFixError("")
    spec = next(iter(made.args), None) if callee(made) == "module_from_spec" else None
    keys = [f"{spec.id}.name" if isinstance(spec, ast.Name) else f"{variable}.__name__", *keys]
    entries = find(function_of(made) or document_of(made).tree, ast.Subscript)
    if not any(last_word(node.value) == "modules" and ast.unparse(node.slice) in keys for node in entries):
        line = f"{change.name(program, 'sys', made)}.modules[{keys[0]}] = {variable}"
        change.edits.append(Insert(statement_of(made), line, after=True))


def _has_namesake(program: Program, file: Path) -> bool:
    """Whether the source names files of this name in several folders, of which a worker would import the first."""
    texts = (node.value for node in program.nodes(ast.Constant) if isinstance(node.value, str))
    return len({os.path.normpath(text) for text in texts if text.endswith(f"/{file.name}")}) > 1


def _is_importable(file: Path) -> bool:
    """Whether a module of the file's name would be this file, and hide no other."""
    if not re.fullmatch(r"[\w-]+", file.stem) or file.stem == "__init__":
        return False
    try:
        spec = importlib.util.find_spec(file.stem)
    except ValueError:
        return False
    return spec is None or os.path.realpath(spec.origin or "") == str(file)


def _on_path(request: Request, change: Change, folder: str, at: ast.AST) -> str:
    system, paths = (change.name(request.program, name, at) for name in ("sys", "os"))
    return f"{system}.path.append({paths}.path.abspath({json.dumps(relative(folder), ensure_ascii=False)}))"
