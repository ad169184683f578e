"""Judge objects by a destination that the user names."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.libraries import libraries
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.core.watcher import Options, Plan
from ipython_pickleviz.report.facts import START_METHODS, Site
from ipython_pickleviz.trial.arguments import Argument


def plan(site: Site, arguments: Sequence[Argument], scope: Scope, options: Options) -> Plan:
    target = options.target or "spawn"
    site = dataclasses.replace(site, target=target, action="inherit" if target == "fork" else "send")
    if target in START_METHODS:
        return site, jobs.start_job(site.label, arguments, scope, target)
    for library in libraries():
        if target in library.targets:
            return library.targets[target](site, arguments, scope, options)
    return dataclasses.replace(site, pickler=target, workers=0), jobs.library_job(site.label, arguments, scope, target)
