"""What the end of a report tells its reader to do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NextSteps:
    """What the reader can do next, which depends on where the report is shown."""

    for_details: str
    """Such as "add `--verbose`"."""
    repair: str = ""
    """The command that applies the repair, ready to paste."""
    covers: tuple[int, ...] | None = None
    """The findings that the command repairs, if these are not those of the report's own repair."""


IN_PYTHON = NextSteps("print `report.to_text(verbose=True)`", "report.repair.apply()")
IN_IPYTHON = NextSteps("check again with `--verbose`", "%picklecheck fix")
IN_PYTEST = NextSteps("run pytest with `--verbose`")
IN_COMMAND = NextSteps("add `--verbose`")
