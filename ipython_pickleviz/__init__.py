"""See which object cannot reach a worker, why, and how to repair it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ipython_pickleviz.report.errors import PickleCheckError, RepairConflictError, RepairMismatchError

if TYPE_CHECKING:
    from ipython_pickleviz.api import Report, Watch, assert_picklable, check, watch

__version__ = "0.2.0"
__all__ = [
    "PickleCheckError",
    "RepairConflictError",
    "RepairMismatchError",
    "Report",
    "Watch",
    "assert_picklable",
    "check",
    "watch",
]


def __getattr__(name: str) -> Any:  # workers import this package too, and should not pay for what they do not use
    if name in __all__:
        return getattr(import_module("ipython_pickleviz.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: Any) -> None:
    import_module("ipython_pickleviz.magic").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    import_module("ipython_pickleviz.magic").unload(shell)
