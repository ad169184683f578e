"""The kernel's side of the JupyterLab extension: what a click needs done to files and live objects.

The extension evaluates ``handle`` in a silent request, which leaves no output and no history. So does the command,
in the kernel of a notebook that it runs.
"""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipython_pickleviz import helper
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import home, running_shell
from ipython_pickleviz.render import origin
from ipython_pickleviz.repair.files import Receipt, apply_files, reload_modules, undo_files, without_used_files
from ipython_pickleviz.repair.live.leftovers import advice_on
from ipython_pickleviz.report.codec import from_json
from ipython_pickleviz.report.errors import RepairConflictError, RepairMismatchError
from ipython_pickleviz.report.model import FileEdit, Hunk, Repair

if TYPE_CHECKING:
    from ipython_pickleviz.session.applying import Applied

_applied: dict[str, Applied] = {}
"""The repairs that Undo can take back."""


class _StaleError(RuntimeError):
    """The report was made by another kernel."""


class _Reply(bytes):
    """Brings its own display, because a formatter such as rich's would colour, wrap or shorten its ``repr``."""

    def __repr__(self) -> str:
        """IPython's own formatter knows ``bytes``, and so prefers this to the bundle."""
        return repr(self.decode())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self)}


def handle(request: str) -> bytes:
    """Answer a JSON request with JSON that holds ``result`` or ``error``, in Base64 so that it needs no escapes."""
    reply: dict[str, object]
    try:
        details = json.loads(request)
        action = _ACTIONS.get(details["action"])
        if action is None:
            raise RepairConflictError("the extension is newer than ipython-pickleviz in this kernel; upgrade it")
        reply = {"result": action(details)}
    except RepairMismatchError as error:
        reply = {"error": f"{str(error)[0].upper()}{str(error)[1:]}."}
    except (_StaleError, RepairConflictError) as error:
        reply = {"error": f"Refused: {error}.", "stale": isinstance(error, _StaleError)}
    except Exception as error:  # Reloading runs the user's module, which may raise anything.
        reply = {"error": f"{type(error).__name__}: {error}"}
    return _Reply(base64.b64encode(json.dumps(reply).encode()))


def _root(details: dict[str, Any]) -> Path:
    root = origin.folder(details["origin"]) if details.get("origin") else home(running_shell())
    if root is None:
        raise _StaleError("the kernel has restarted since this check; run the check again")
    return root


def _repair(details: dict[str, Any]) -> dict[str, object]:
    from ipython_pickleviz.session.applying import apply

    token, repair = os.urandom(8).hex(), from_json(Repair, details["edits"])
    _applied[token] = applied = apply(replace(repair, files=tuple(map(_whole, repair.files))), _root(details))
    return {"token": token, "receipt": applied.receipt, "verified": applied.verified, "compared": applied.compared}


def _whole(edit: FileEdit) -> FileEdit:
    """A report that had to stay small names the helper file without its text."""
    from ipython_pickleviz.repair.edits import share

    if (edit.path, edit.base, edit.hunks) == (helper.FILE, None, ()):
        return replace(edit, hunks=(Hunk(0, 0, share.helper_text()),))
    return edit


def _apply(details: dict[str, Any]) -> Receipt | None:
    """Write the files alone, for an extension of an earlier release, which then reloads and runs cells."""
    root, edits = _root(details), [from_json(FileEdit, edit) for edit in details["files"]]
    return apply_files(edits, root) if edits else None


def _undo(details: dict[str, Any]) -> str:
    """Once the files are restored nothing may fail, so what else there is to say is returned as a remark."""
    whose = details.get("notebook", ""), details.get("others", ())
    receipt = without_used_files(details["receipt"], *whose)
    undo_files(receipt)
    kept = [item["path"] for item in details["receipt"]["files"] if item not in receipt["files"]]
    remark = f"{', '.join(kept)} stays, because other code imports it." if kept else ""
    try:
        if applied := _applied.pop(details.get("token", ""), None):  # a restarted kernel has nothing to take back
            applied.take_back()
            remark = f"{remark} {advice_on(applied.stale)}".strip()
        else:
            _reload(details)
    except Exception as error:
        return f"Taking it back in the kernel raised {type(error).__name__}: {error}."
    return remark


def _explore(details: dict[str, Any]) -> dict[str, Any]:
    from ipython_pickleviz.session.exploring import Explorer

    return Explorer.answer(details)


def _watch(details: dict[str, Any]) -> None:
    from ipython_pickleviz.command.in_kernel import begin

    begin(details)


def _report(details: dict[str, Any]) -> object:
    from ipython_pickleviz.command.in_kernel import end

    return end(details)


def _screen(details: dict[str, Any]) -> None:
    History.screen = dict(details["cells"])


def _reload(details: dict[str, Any]) -> None:
    reload_modules(details.get("reload", ()))


def _load(_: dict[str, Any]) -> None:
    running_shell().extension_manager.load_extension("ipython_pickleviz")


_ACTIONS: dict[str, Callable[[dict[str, Any]], object]] = {
    "screen": _screen,
    "explore": _explore,
    "watch": _watch,
    "report": _report,
    "repair": _repair,
    "apply": _apply,
    "undo": _undo,
    "reload": _reload,
    "load": _load,
}
