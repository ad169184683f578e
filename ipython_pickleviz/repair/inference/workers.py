"""Which of a script's functions and classes a worker may run, as far as the source shows."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import Document, find, parent
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import DEFINITIONS, Definition, global_names, home

_CALLED_IN_WORKERS = ("__getitem__", "__getitems__", "__iter__", "__call__", "run")


def run_by_workers(program: Program, script: Document, known: Iterable[Definition] = ()) -> list[Definition]:
    """Return the datasets and transforms, the functions that are passed on as values, and all that those use."""
    own = [node for node in find(script.tree, *DEFINITIONS) if home(node) is script.tree]
    found = [node for node in own if _may_be_sent(program, node)]
    found += [node for node in dict.fromkeys(known) if node in own and node not in found]
    for definition in found:
        # What is sent was constructed in the parent. What a worker's code names may be constructed in the worker.
        used = (program.resolve(use) for use in global_names(definition) if not classes.in_constructor(use))
        found += [node for node in dict.fromkeys(used) if node in own and node not in found]
    return found


def _may_be_sent(program: Program, definition: Definition) -> bool:
    if isinstance(definition, ast.ClassDef):
        return classes.method(program.lineage(definition), *_CALLED_IN_WORKERS) is not None
    return not all(map(is_called, program.uses(definition.name, definition)))


def is_called(use: ast.expr) -> bool:
    """Whether a name is called where it stands, as opposed to passed on."""
    above = parent(use)
    return isinstance(above, ast.Call) and above.func is use
