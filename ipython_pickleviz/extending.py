"""What another package needs to add a library or a known type. `docs/architecture.md` shows how."""

from ipython_pickleviz.boundaries.core.jobs import library_job
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher, active
from ipython_pickleviz.known.record import KnownType, StandIn
from ipython_pickleviz.report.facts import Behaviour, Site

__all__ = [
    "Behaviour",
    "KnownType",
    "Library",
    "Patches",
    "Plan",
    "Site",
    "StandIn",
    "Watcher",
    "active",
    "library_job",
]
