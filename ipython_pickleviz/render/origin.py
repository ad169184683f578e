"""Remember where each report was shown, so that a later click writes its files to the right folder.

A notebook saves the stamp alone, which says nothing of the machine. A restarted kernel knows no earlier stamp.
"""

from __future__ import annotations

import os
from pathlib import Path

from ipython_pickleviz.notebook.shell import home, running_shell

_stamps: dict[Path, str] = {}


def stamp() -> str:
    """A token for this process and its notebook's folder; empty if that directory is gone."""
    try:
        return _stamps.setdefault(home(running_shell()), os.urandom(8).hex())
    except OSError:
        return ""


def folder(token: str) -> Path | None:
    """The directory behind a stamp, or ``None`` if another process made it."""
    return next((path for path, known in _stamps.items() if known == token), None)
