"""How a fixer declines, and what is said when one crashes."""

from __future__ import annotations

import os
import traceback

from ipython_pickleviz.report.model import Unchecked


class CannotFixError(Exception):
    """No edit of this kind is known to be right here. The message says why, in words for the user."""


def fault(path: str, error: Exception) -> Unchecked:
    """Return the report's line for a fault of ours. The error's own text may quote the user's code, and is left out."""
    if os.environ.get("PICKLEVIZ_STRICT"):
        raise error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"
    return Unchecked(path, f"a fix may be missing, because picklecheck failed while working it out ({where})")
