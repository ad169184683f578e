"""Tell what kind of front end is running the present cell."""

from __future__ import annotations

import os
import sys
from typing import Any, Literal

from ipython_pickleviz.notebook.shell import requested_cell, running_shell

Frontend = Literal["terminal", "batch", "jupyter", "other"]


def frontend() -> Frontend:
    """``jupyter`` is JupyterLab or Notebook, ``other`` is such as VS Code or Colab, and nobody watches ``batch``."""
    shell = running_shell()
    if getattr(shell, "kernel", None) is None:
        return "terminal"
    request = getattr(shell, "parent_header", None) or {}
    if not request.get("content", {}).get("allow_stdin", False):
        return "batch"
    vscode = str(request.get("metadata", {}).get("cellId", "")).startswith("vscode-")
    if vscode or "google.colab" in sys.modules or "JPY_SESSION_NAME" not in os.environ:
        return "other"
    return "jupyter"


def can_rewrite_cell(request: dict[str, Any]) -> bool:
    """Whether a request runs a notebook's cell in VS Code, whose interactive window holds only copies of code."""
    cell = requested_cell(request) or ""
    return cell.startswith("vscode-notebook-cell:") and not cell.partition("#")[0].endswith(".interactive")
