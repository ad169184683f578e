"""Objects that go to the workers of ``multiprocess``, which sends with dill. datasets and pathos are built on it."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence

from ipython_pickleviz.boundaries.adapters import inherited
from ipython_pickleviz.boundaries.adapters.devices import DevicesUnderFork
from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.report.facts import Site
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.job import Job


def send_plan(site: Site, arguments: Sequence[Argument], scope: Scope, method: str) -> tuple[Site, Job]:
    """Plan the trial of a call that sends ``arguments`` to workers with this start method."""
    pickler = sys.modules["multiprocess.reduction"].ForkingPickler
    # A pool that the user built earlier may have forked before the accelerator was first used, which is harmless.
    forks_now = method == "fork" and site.does.pool_starts != "when built"
    adapters = inherited.for_globals(method, "multiprocess", None if forks_now else frozenset())
    adapters += [DevicesUnderFork()] if forks_now else []
    job = jobs.dill_job(site.label, arguments, scope, pickler, Worker(fresh=method != "fork"), *adapters)
    return dataclasses.replace(site, action="send", target=method, pickler="dill"), job
