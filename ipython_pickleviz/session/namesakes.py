"""A program's own ``html.py`` is what it imports, although the command has loaded Python's ``html``."""

from __future__ import annotations

import pkgutil
import sys
from importlib import import_module
from importlib.machinery import BuiltinImporter, FrozenImporter

_LATE = ("repair.edits.editor", "render.html", "render.text", "render.bundle")
"""Modules of ours that are imported only once a report needs them."""


def prefer_modules_in(folder: str) -> None:
    """Forget the loaded modules that have a namesake in the folder. Ours keep the ones that they hold."""
    loaded = list(sys.modules)
    at_start = set(loaded[: loaded.index("site") + 1] if "site" in loaded else ())  # it is listed once it has run
    own = {module.name for module in pkgutil.iter_modules([folder])} - at_start - {"__main__", "ipython_pickleviz"}
    own = {name for name in own if not (BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name))}
    if own.isdisjoint({*sys.stdlib_module_names, *loaded, "libcst", "yaml", "graphviz"}):
        return
    sys.path.remove(folder)
    try:
        for name in (*(f"ipython_pickleviz.{name}" for name in _LATE), "graphviz"):
            import_module(name)
    finally:
        sys.path.insert(0, folder)
    for name in list(sys.modules):
        if name.partition(".")[0] in own:
            del sys.modules[name]
