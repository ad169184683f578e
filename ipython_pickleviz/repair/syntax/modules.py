"""Which files and imported modules are the user's own, and how to name a file."""

from __future__ import annotations

import io
import os
import sys
import tokenize
from pathlib import Path

from ipython_pickleviz.objects.origins import MAIN_NAMES, file_origin, module_file


def is_users(path: str) -> bool:
    """Whether a file is the user's own, and not part of Python or of an installed package."""
    return path.lower().endswith(".py") and file_origin(os.path.abspath(path)) == "user"


def users_modules() -> dict[str, str]:
    """Return the name of each of the user's imported modules, by its file."""
    files = ((name, module_file(name)) for name in list(sys.modules) if name not in MAIN_NAMES)
    return {os.path.realpath(file): name for name, file in files if is_users(file)}


def relative(path: str, start: str = os.curdir) -> str:
    """Return a path as seen from a folder, with slashes. One on another drive stays absolute."""
    is_near = Path(path).absolute().drive.lower() == Path(start).absolute().drive.lower()
    return (os.path.relpath(path, start) if is_near else path).replace(os.sep, "/")


def import_rank(line: str) -> tuple[bool, bool, bool, str]:
    """Return the key that sorts imports: those from ``__future__`` come first, then the standard library's."""
    package = line.split()[1].split(".")[0].rstrip(",")
    return package != "__future__", package not in sys.stdlib_module_names, line.startswith("from "), line


def decode(data: bytes) -> tuple[str, str]:
    """Return the text of a Python file, with its line endings as they are, and its encoding."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    return data.decode(encoding), encoding
