"""A patch that ``git apply`` and ``patch -p1`` take, in the working directory."""

from __future__ import annotations

import difflib
import io
import os

from ipython_pickleviz.command.rounds import Changes, near, say


def patch(changes: Changes) -> bytes:
    """It has no ``diff --git`` line, with which git would read its paths from the top of the repository."""
    lines: list[bytes] = []
    for path, (before, after) in changes.items():
        if (name := near(path)).startswith("../") or os.path.isabs(name):
            say(f"{name} lies outside this folder, so `git apply` will refuse the patch; run from a folder above both.")
        label = os.fsencode(name)
        if " " in name:  # Without a tab after it, `patch` would end the name at its first space.
            label += b"\t"
        old, new = io.BytesIO(before or b"").readlines(), io.BytesIO(after).readlines()
        lines += difflib.diff_bytes(
            difflib.unified_diff, old, new, b"/dev/null" if before is None else b"a/" + label, b"b/" + label
        )
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
