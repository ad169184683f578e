"""Have a kernel that runs the old ``share_with_workers.py`` run the updated one."""

from __future__ import annotations

import importlib.util
import inspect
import io
import sys
from multiprocessing import reduction
from typing import Any

from ipython_pickleviz.helper import NAME
from ipython_pickleviz.repair.live.journal import Journal


def renew(journal: Journal) -> None:
    """Import the file anew, and repeat the call that is in force. The old module stays whole, for Undo."""
    old = sys.modules.get(NAME)
    spec = None if old is None else importlib.util.spec_from_file_location(NAME, old.__file__)
    if old is None or spec is None or spec.loader is None:
        return
    new = importlib.util.module_from_spec(spec)
    journal.put(sys.modules, NAME, new)
    spec.loader.exec_module(new)
    journal.repoint(old.share_with_workers, new.share_with_workers)
    journal.repoint(old, new)
    if reduction.dump.__module__ == NAME:
        given = inspect.getclosurevars(reduction.dump).nonlocals
        with journal.running({}):
            # The old file did not keep what it replaced, and switching the new one off must have that to go back to.
            vars(reduction)["dump"] = _dump
            reduction.ForkingPickler.dumps = staticmethod(_dumps)  # type: ignore[method-assign]
            new.share_with_workers(*given["names"], setup=given["setup"])


def _dump(obj: object, file: Any, protocol: int | None = None) -> None:
    reduction.ForkingPickler(file, protocol).dump(obj)


def _dumps(obj: object, protocol: int | None = None) -> memoryview:
    file = io.BytesIO()
    _dump(obj, file, protocol)
    return file.getbuffer()
