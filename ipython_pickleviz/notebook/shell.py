"""What any part may ask of the IPython shell, without importing IPython."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any


def running_shell() -> Any:
    """The IPython shell of this process, or ``None``."""
    ipython = sys.modules.get("IPython")
    return None if ipython is None else ipython.get_ipython()


def home(shell: Any) -> Path:
    """The folder in which the shell started, which is the notebook's. With no shell, the working directory."""
    folder = Path(getattr(shell, "starting_dir", None) or ".").absolute()
    return folder if folder.is_dir() else Path.cwd()


def current_request(shell: Any) -> dict[str, Any]:
    """The message that a Jupyter kernel is answering; nothing in a terminal."""
    return dict(getattr(getattr(shell, "kernel", None), "get_parent", dict)())


def requested_cell(request: dict[str, Any]) -> str | None:
    """The id of the cell that a request runs. VS Code gives the cell's URI, and Colab has a field of its own."""
    metadata = request.get("metadata", {})
    found = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return found if isinstance(found, str) else None
