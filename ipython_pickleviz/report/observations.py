"""What real workers were seen to do, as opposed to what a pickler refused. Each kind belongs to one rule."""

from __future__ import annotations

from dataclasses import dataclass

from ipython_pickleviz.report.model import Severity


@dataclass(frozen=True, kw_only=True)
class Observation:
    severity: Severity = "warning"


@dataclass(frozen=True)
class DifferentItems(Observation):
    """``--compare`` got other items from a worker than from this process."""

    where: str
