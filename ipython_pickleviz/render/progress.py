"""A line that shows that a long check is still working."""

from __future__ import annotations

import contextlib
import os
import sys
from html import escape

from ipython_pickleviz.notebook.frontend import frontend
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.render.words import clip, printable


class Progress:
    """Shows nothing until its first update, and nothing once it is closed."""

    def __init__(self) -> None:
        self._display_id = ""
        self._width = 0

    def update(self, seconds: float, doing: str) -> None:
        """Say what the check is doing, and for how long it has run."""
        text = f"picklecheck: {printable(clip(doing, 55))} ({seconds:.0f} s)"
        with contextlib.suppress(
            AttributeError, OSError, ValueError
        ):  # A closed or replaced stream must not end the check.
            kind = frontend()
            if kind in ("jupyter", "other"):
                bar = '<progress aria-label="Checking" style="vertical-align:middle"></progress>'
                self._publish({"text/plain": text, "text/html": f"{bar} {escape(text)}"})
            elif kind == "terminal" and sys.stderr.isatty():
                self._width = max(self._width, len(text))
                print("\r" + text.ljust(self._width), end="", file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        """Show a line of text in a notebook."""
        self._publish({"text/plain": text})

    def close(self) -> None:
        """Take the line away."""
        with contextlib.suppress(OSError, ValueError):
            if self._display_id:
                self._publish({"text/plain": ""})
            if self._width:
                print("\r" + " " * self._width + "\r", end="", file=sys.stderr, flush=True)
        self._display_id, self._width = "", 0

    def _publish(self, bundle: dict[str, str]) -> None:
        update = bool(self._display_id)
        self._display_id = self._display_id or os.urandom(8).hex()
        running_shell().display_pub.publish(bundle, transient={"display_id": self._display_id}, update=update)
