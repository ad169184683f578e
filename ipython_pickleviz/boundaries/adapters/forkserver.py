"""What a fork server imports before it forks its workers, and so what they all inherit from it."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.trial.loading.script import main_script, parsed


class ServerImports:
    """``package`` is ``multiprocessing`` or a copy of it. ``as_target`` stands for the server of Python 3.14."""

    def __init__(self, package: str, *, as_target: bool) -> None:
        self._statements: dict[str, list[ast.AST]] = {}
        pending = _preloaded(package, as_target=as_target)
        while pending:
            module = pending.pop()
            if module in self._statements or module not in sys.modules:
                continue
            if origins.module_origin(module) in ("script", "user") and (tree := parsed(origins.module_file(module))):
                self._statements[module] = nodes = list(_run_by_import(tree))
                pending += [module.rpartition(".")[0], *(name for node in nodes for name in _imported(node, module))]

    def makes(self, module: str, name: str) -> bool:
        """Whether the server gives a global, or an attribute of a class as ``Class.name``, more than ``None``."""
        nodes = self._statements.get("__main__" if module in origins.MAIN_NAMES else module, [])
        given = {each for node in nodes for each in _given_a_value(node)}
        return name.rpartition(".")[2] in given or "*" in given


def _preloaded(package: str, *, as_target: bool) -> list[str]:
    if sys.platform == "win32":  # It has no fork server to ask.
        names, passes_script = ["__main__"], True
    else:
        server = importlib.import_module(f"{package}.forkserver")._forkserver
        names = [name for name in server._preload_modules if type(name) is str]
        # Older servers are meant to import the script too, but look for its path under the wrong key.
        passes_script = as_target or "init_main_from_path" in server.ensure_running.__code__.co_consts
    is_run_by_path = reflect.instance_dict(sys.modules["__main__"]).get("__spec__") is None
    if passes_script and is_run_by_path and main_script():
        return names
    return [name for name in names if name != "__main__"]


def _run_by_import(tree: ast.Module) -> Iterator[ast.AST]:
    """The code outside functions and the main guard, and that of the module's functions which it calls."""
    uncalled = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
            pending += node.orelse
        elif not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in uncalled:
            pending += uncalled.pop(node.func.id).body


def _imported(node: ast.AST, module: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        package = reflect.text(reflect.instance_dict(sys.modules[module]).get("__package__"))
        with suppress(ImportError):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            return [source, *(f"{source}.{alias.name}" for alias in node.names)]
    return []


def _given_a_value(node: ast.AST) -> list[str]:
    if isinstance(node, ast.alias):
        return [node.asname or node.name]
    if not isinstance(node, (ast.Assign, ast.AnnAssign)) or node.value is None or isinstance(node.value, ast.Constant):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = (part for target in targets for part in ast.walk(target) if isinstance(part, (ast.Name, ast.Attribute)))
    return [part.id if isinstance(part, ast.Name) else part.attr for part in parts]
