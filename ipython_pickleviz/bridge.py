"""The kernel's side of the JupyterLab extension: what a click needs done to files and modules.

The extension evaluates ``handle`` in a silent request, which leaves no output and no history.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipython_pickleviz.render import origin
from ipython_pickleviz.render.frontend import running_shell
from ipython_pickleviz.repair.files import Receipt, apply_files, reload_modules, undo_files
from ipython_pickleviz.report.codec import from_json
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.model import FileEdit


class _StaleError(RuntimeError):
    """The report was made by another kernel."""


def handle(request: str) -> str:
    """Answer a JSON request with JSON that holds ``result`` or ``error``, in Base64 so that its ``repr`` is plain."""
    reply: dict[str, object]
    try:
        details = json.loads(request)
        action = _ACTIONS.get(details["action"])
        if action is None:
            raise RepairConflictError("the extension is newer than ipython-pickleviz in this kernel; upgrade it")
        reply = {"result": action(details)}
    except (_StaleError, RepairConflictError) as error:
        reply = {"error": f"Refused: {error}.", "stale": isinstance(error, _StaleError)}
    except Exception as error:  # Reloading runs the user's module, which may raise anything.
        reply = {"error": f"{type(error).__name__}: {error}"}
    return base64.b64encode(json.dumps(reply).encode()).decode()


def _apply(details: dict[str, Any]) -> Receipt | None:
    root = origin.folder(details["origin"]) if details.get("origin") else Path.cwd()
    if root is None:
        raise _StaleError("the kernel has restarted since this check, so it needs a fresh one")
    edits = [from_json(FileEdit, edit) for edit in details["files"]]
    return apply_files(edits, root) if edits else None


def _undo(details: dict[str, Any]) -> str:
    """Restore the files. Once that is done nothing may fail, so trouble with reloading is returned as a remark."""
    undo_files(details["receipt"])
    try:
        _reload(details)
    except Exception as error:
        return f"Reloading raised {type(error).__name__}: {error}."
    return ""


def _reload(details: dict[str, Any]) -> None:
    reload_modules(details.get("reload", ()))


def _load(_: dict[str, Any]) -> None:
    running_shell().extension_manager.load_extension("ipython_pickleviz")


_ACTIONS: dict[str, Callable[[dict[str, Any]], object]] = {
    "apply": _apply,
    "undo": _undo,
    "reload": _reload,
    "load": _load,
}
