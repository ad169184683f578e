"""Text for a stream that cannot hold every character, such as a pipe or a log file on Windows."""

from __future__ import annotations

import locale
import re
import sys

_PLAIN = {"✓": "ok", "✗": "x", "…": "...", "→": "->", "·": "-", "─": "-", "│": "|", "├": "|", "└": "`"}


def legible(text: str, *streams: object) -> str:
    """Our signs become ASCII, and other characters that do not fit become escapes, as in Python source.

    With no stream given, it fits standard output and a file that is opened with no encoding.
    """
    encodings = [getattr(stream, "encoding", None) or "utf-8" for stream in streams or [sys.stdout]]
    for encoding in encodings if streams else [*encodings, locale.getpreferredencoding(False)]:
        if not "✓".encode(encoding, "ignore"):
            text = re.sub(f"[{''.join(_PLAIN)}]", lambda sign: _PLAIN[sign[0]], text)
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    return text


def print_legibly(text: str) -> None:
    print(legible(text, sys.stdout))
