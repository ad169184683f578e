"""Run the Graphviz inside pygraphviz, or else the system's.

It gets a process of its own: its font libraries print warnings and start threads, and neither belongs in a kernel that
goes on to fork workers.
"""

from __future__ import annotations

import subprocess
import sys
from importlib.util import find_spec

from ipython_pickleviz.children import unnoticed_children

_SECONDS = 20
_PROGRAM = """
import sys
sys.path = [folder for folder in sys.path if folder]  # not the user's own `random.py`
import pygraphviz
sys.stdout.buffer.write(pygraphviz.AGraph(string=sys.stdin.buffer.read().decode()).draw(format="svg", prog="dot"))
"""


class LayoutError(RuntimeError):
    """The graph could not be laid out."""


def lay_out(source: str) -> str:
    """The SVG for DOT source. Raises ``LayoutError``."""
    command = [sys.executable, "-c", _PROGRAM] if find_spec("pygraphviz") else ["dot", "-Tsvg"]
    try:
        with unnoticed_children():
            done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LayoutError(f"Graphviz did not run: {type(error).__name__}") from error
    if done.returncode or b"<svg" not in done.stdout:
        raise LayoutError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
    return done.stdout.decode(errors="replace")
