"""Write the call of ``share_with_workers``, and the file that defines it."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

from ipython_pickleviz.repair.edits.change import Change, Share
from ipython_pickleviz.repair.edits.ops import Insert, Op, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax.document import document_of, parent, segment
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import callee, keyword

NAME = "share_with_workers"
FILE = f"{NAME}.py"


@dataclass(frozen=True)
class Sharing:
    edits: tuple[Op, ...] = ()
    file: str = ""
    """The helper's text, if its file has yet to be written."""
    call: str = ""
    """The call, if it is new."""


def helper_text() -> str:
    text = resources.files("ipython_pickleviz.helper").joinpath(FILE).read_text(encoding="utf-8")
    return text.replace("  # type: ignore[misc]", "")


def share(program: Program, wishes: Sequence[Share]) -> Sharing:
    """Add to the last call before the first wish, or else make one at the top of that cell."""
    if not wishes:
        return Sharing()
    before = min((wish.before for wish in wishes), key=program.order)
    names = [name for wish in wishes for name in wish.names]
    setup = [call for wish in wishes for call in wish.setup]
    calls = (node for node in program.nodes(ast.Call) if callee(node) == NAME and document_of(node).kind == "cell")
    earlier = [call for call in calls if program.order(call) < program.order(before)]
    if earlier:
        return Sharing(_extended(max(earlier, key=program.order), names, setup))
    change, call = Change(""), _call([json.dumps(name, ensure_ascii=False) for name in names], setup)
    body = document_of(before).tree.body
    first = next((item for item in body if not isinstance(item, (ast.Import, ast.ImportFrom))), body[-1])
    lines = [f"from {NAME} import {NAME}", f"{call}  # lets workers use what this notebook defines"]
    change.edits.append(Insert(first, "\n".join([*notebook_folder(program, change, first), *lines])))
    return Sharing(tuple(change.edits), _missing_file(program), call)


def notebook_folder(program: Program, change: Change, at: ast.AST) -> list[str]:
    """Return the line that lets a file beside the notebook be imported, where the notebook has left its folder."""
    if os.path.realpath(program.workspace.root) == os.path.realpath(os.getcwd()):
        return []
    return [f"{change.name(program, 'sys', at)}.path.append(get_ipython().starting_dir)"]


def _missing_file(program: Program) -> str:
    path = program.workspace.root / FILE
    if not os.path.lexists(path):
        return helper_text()
    if not path.is_file() or f"def {NAME}(".encode() not in path.read_bytes():
        raise CannotFixError(f"the name `{FILE}`, which the repair needs, is taken by another file")
    return ""


def _extended(call: ast.Call, names: Sequence[str], setup: Sequence[str]) -> tuple[Op, ...]:
    given = {getattr(node, "value", None) for node in call.args}
    hook = keyword(call, "setup")
    made = [ast.unparse(step) for step in _steps_of(hook)] if hook else []
    more = [json.dumps(name, ensure_ascii=False) for name in names if name not in given]
    if not isinstance(parent(call), ast.Expr) or (not more and set(setup) <= set(made)):
        return ()
    return (Replace(call, _call([*map(segment, call.args), *more], [*made, *setup])),)


def _steps_of(setup: ast.expr) -> list[ast.expr]:
    """Return the calls that the value of ``setup=`` makes."""
    if not isinstance(setup, ast.Lambda):
        return [ast.Call(setup, [], [])]
    return setup.body.elts if isinstance(setup.body, ast.Tuple) else [setup.body]


def _call(names: Sequence[str], setup: Sequence[str]) -> str:
    steps = ", ".join(dict.fromkeys(setup))
    parts = list(dict.fromkeys(names))
    if setup:
        parts.append(f"setup=lambda: ({steps})" if len(set(setup)) > 1 else f"setup=lambda: {steps}")
    line = f"{NAME}({', '.join(parts)})"
    return line if len(line) <= 100 else f"{NAME}(\n" + "".join(f"    {part},\n" for part in parts) + ")"
