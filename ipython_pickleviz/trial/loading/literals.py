"""The plain values that a module's source assigns."""

from __future__ import annotations

import ast
from collections import Counter
from contextlib import suppress

from ipython_pickleviz.objects import origins
from ipython_pickleviz.trial.loading.script import parsed


def literals(module: str, *, once: bool = False) -> dict[str, object]:
    """Return the literals that a module and its classes assign. ``once`` leaves out names that are assigned twice."""
    found: dict[str, object] = {}

    def read(body: list[ast.stmt], prefix: str) -> None:
        for node in body:
            if isinstance(node, ast.ClassDef):
                read(node.body, f"{prefix}{node.name}.")
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    bind(target, node.value, prefix)

    def bind(target: ast.expr, source: ast.expr, prefix: str) -> None:
        with suppress(ValueError, TypeError):
            if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
                for inner, part in zip(target.elts, source.elts, strict=True):
                    bind(inner, part, prefix)
            elif isinstance(target, ast.Name):
                found[prefix + target.id] = ast.literal_eval(source)

    if (tree := parsed(origins.module_file(module))) is None:
        return {}
    read(tree.body, "")
    stores = Counter(_stored_on_import(tree)) if once else Counter()
    return {name: value for name, value in found.items() if stores[name.rpartition(".")[2]] < 2}


def _stored_on_import(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        return []
    if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        return [node.id if isinstance(node, ast.Name) else node.attr]
    return [name for child in ast.iter_child_nodes(node) for name in _stored_on_import(child)]
