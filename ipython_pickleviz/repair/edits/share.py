"""Write the call of ``share_with_workers``, and the file that defines it."""

from __future__ import annotations

import ast
import json
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Literal

from ipython_pickleviz.helper import FILE, NAME
from ipython_pickleviz.repair import diffs
from ipython_pickleviz.repair.edits.change import Change, Share
from ipython_pickleviz.repair.edits.ops import Insert, Op, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.files import sha256
from ipython_pickleviz.repair.syntax.document import Document, document_of, find, parent, segment
from ipython_pickleviz.repair.syntax.modules import decode
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import callee, function_of, keyword
from ipython_pickleviz.repair.workspace import digest
from ipython_pickleviz.report.model import FileEdit, Hunk

EARLIER_RELEASES = ("2fe0f9f6da329518e8bb268b248e08b3e5c600fcaa49787c0ea3afaafbe80d63",)
"""The digest of each version of the file that has been released before this one."""
_FOR_MYPY = "  # type: ignore[misc]"
Copy = Literal["missing", "current", "outdated", "edited", "foreign"]


@dataclass(frozen=True)
class Sharing:
    edits: tuple[Op, ...] = ()
    call: str = ""
    """The call, if it is new."""
    file: FileEdit | None = None
    """Writes the helper's file, if that is missing or outdated."""
    diff: str = ""
    note: str = ""
    """These two are about the file."""


def helper_text() -> str:
    text = resources.files("ipython_pickleviz.helper").joinpath(FILE).read_text(encoding="utf-8")
    return text.replace(_FOR_MYPY, "")


def helper_as_cell() -> str:
    """Return the helper inside one function, so that its imports hide none of the notebook's variables."""
    body = textwrap.indent(f"{helper_text()}\n\n{NAME}(*names, **options)", "    ")
    return f"def {NAME}(*names, **options):\n{body}\n"


def calls_in(document: Document) -> list[ast.Call]:
    """Return the calls of the helper, other than the one inside a pasted copy of it."""
    calls = (call for call in find(document.tree, ast.Call) if callee(call) == NAME)
    return [call for call in calls if getattr(function_of(call), "name", "") != NAME]


def may_switch_off(call: ast.Call) -> bool:
    """Whether it says ``enabled=``, with anything but ``True``."""
    enabled = keyword(call, "enabled")
    return enabled is not None and ast.unparse(enabled) != "True"


def share(program: Program, changes: Sequence[Change]) -> Sharing:
    """Return the edits of cells and of the helper's file that these changes need."""
    wishes = [wish for change in changes for wish in change.shares]
    wants_file = any(change.only_helper for change in changes)
    if not wishes and not wants_file:
        return Sharing()
    sharing = _with_call(program, wishes) if wishes else Sharing()
    return _with_file(program, sharing, must_exist=wants_file or bool(sharing.call))


def _with_call(program: Program, wishes: Sequence[Share]) -> Sharing:
    """Add to the last call before the first wish, or else make one at the top of that cell."""
    before = min((wish.before for wish in wishes), key=program.order)
    names = [name for wish in wishes for name in wish.names]
    setup = [call for wish in wishes for call in wish.setup]
    calls = (call for cell in program.cells for call in calls_in(cell))
    earlier = [call for call in calls if program.order(call) < program.order(before)]
    last = max(earlier, key=program.order, default=None)
    if last and not may_switch_off(last):
        return Sharing(_extended(last, names, setup))
    if last and document_of(last) is document_of(before):
        raise CannotFixError(f"this cell switches `{NAME}` off before its workers start")
    change, call = Change(""), _call([json.dumps(name, ensure_ascii=False) for name in names], setup)
    body = document_of(before).tree.body
    first = next((item for item in body if not isinstance(item, (ast.Import, ast.ImportFrom))), body[-1])
    lines = [f"from {NAME} import {NAME}", f"{call}  # lets workers use what this notebook defines"]
    change.edits.append(Insert(first, "\n".join([*notebook_folder(program, change, first), *lines])))
    return Sharing(tuple(change.edits), call)


def notebook_folder(program: Program, change: Change, at: ast.AST) -> list[str]:
    """Return the line that lets a file beside the notebook be imported, where the notebook has left its folder."""
    if os.path.realpath(program.workspace.root) == os.path.realpath(os.getcwd()):
        return []
    return [f"{change.name(program, 'sys', at)}.path.append(get_ipython().starting_dir)"]


def copy_in(folder: Path) -> Copy:
    """Say what the folder holds under the helper's name."""
    path = folder / FILE
    if not os.path.lexists(path):
        return "missing"
    try:
        text = path.read_text("utf-8-sig", errors="replace")  # An editor or git may add a BOM, or change line endings.
    except OSError:
        return "foreign"
    if _digest(text) in EARLIER_RELEASES:
        return "outdated"
    if _digest(text) == _digest(helper_text()):
        return "current"
    return "edited" if f"def {NAME}(" in text else "foreign"


def _digest(text: str) -> str:
    return digest(text.replace(_FOR_MYPY, ""))


def _with_file(program: Program, sharing: Sharing, *, must_exist: bool) -> Sharing:
    """Add the writing or the update of the file. A notebook into which the helper is pasted needs none."""
    copy = copy_in(program.workspace.root)
    if copy == "foreign" and must_exist:
        raise CannotFixError(f"the name `{FILE}`, which the repair needs, is taken by another file")
    if copy == "missing" and must_exist:
        file = FileEdit(FILE, None, (Hunk(0, 0, helper_text()),))
        return replace(sharing, file=file, diff=diffs.unified(FILE, None, helper_text()))
    if copy == "edited":
        return replace(sharing, note=f"Your `{FILE}` is not the one that the check tried, and is left as it is.")
    if copy != "outdated":
        return sharing
    data = (program.workspace.root / FILE).read_bytes()
    old = decode(data)[0]
    new = helper_text().replace("\n", "\r\n") if "\r\n" in old else helper_text()
    return replace(
        sharing,
        file=FileEdit(FILE, sha256(data), (Hunk(0, len(old.splitlines()), new),)),
        diff=diffs.unified(FILE, old, new),
        note=f"`{FILE}` is updated, also for other notebooks in this folder. Calls of it stay as they are.",
    )


def setup_of(call: ast.Call) -> list[str]:
    """Return the calls that its ``setup=`` makes."""
    setup = keyword(call, "setup")
    if setup is None:
        return []
    if not isinstance(setup, ast.Lambda):
        return [ast.unparse(ast.Call(setup, [], []))]
    return [ast.unparse(step) for step in (setup.body.elts if isinstance(setup.body, ast.Tuple) else [setup.body])]


def _extended(call: ast.Call, names: Sequence[str], setup: Sequence[str]) -> tuple[Op, ...]:
    given = {getattr(node, "value", None) for node in call.args}
    made = setup_of(call)
    more = [json.dumps(name, ensure_ascii=False) for name in names if name not in given]
    if not isinstance(parent(call), ast.Expr) or (not more and set(setup) <= set(made)):
        return ()
    return (Replace(call, _call([*map(segment, call.args), *more], [*made, *setup])),)


def _call(names: Sequence[str], setup: Sequence[str]) -> str:
    steps = ", ".join(dict.fromkeys(setup))
    parts = list(dict.fromkeys(names))
    if setup:
        parts.append(f"setup=lambda: ({steps})" if len(set(setup)) > 1 else f"setup=lambda: {steps}")
    line = f"{NAME}({', '.join(parts)})"
    return line if len(line) <= 100 else f"{NAME}(\n" + "".join(f"    {part},\n" for part in parts) + ")"
