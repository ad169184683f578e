"""The errors that stop a cell or a repair."""

from __future__ import annotations

from typing import Any


class PickleCheckError(AssertionError):
    """An object is sure not to get where it is being sent. ``report`` holds the whole ``Report``."""

    __module__ = "ipython_pickleviz"

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return PickleCheckError, self.args

    def _render_traceback_(self) -> list[str]:
        """In IPython the report above says it all, so one line takes the traceback's place."""
        return [f"\x1b[31mPickleCheckError\x1b[0m: {self}"]


class ProgramEnded(BaseException):
    """``--batches`` has seen enough. It is no ``Exception``, so that a program's own handlers let it pass."""

    def __init__(self) -> None:
        super().__init__("`--batches` has ended the program")

    def _render_traceback_(self) -> list[str]:
        return ["picklecheck: `--batches` has ended this cell."]


class RepairConflictError(RuntimeError):
    """A file or the kernel is not as the repair expects it. Nothing was changed."""

    __module__ = "ipython_pickleviz"


class RepairMismatchError(RepairConflictError):
    """With the repair, a worker would get other data than the parent has. It was taken back."""

    __module__ = "ipython_pickleviz"
