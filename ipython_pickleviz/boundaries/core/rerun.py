"""A spawned worker runs the script again. Find out whether it would start workers too, for lack of a main guard."""

from __future__ import annotations

import dataclasses

from ipython_pickleviz.report.facts import Culprit, Definition, Outcome, Site
from ipython_pickleviz.trial.job import Job
from ipython_pickleviz.trial.loading.script import Unguarded, has_guard, main_script, unguarded
from ipython_pickleviz.trial.locating.describe import Describer

_ERROR = (
    "RuntimeError: An attempt has been made to start a new process before the current process has finished its "
    "bootstrapping phase"
)


def of_script(site: Site, job: Job) -> tuple[str, Unguarded | None]:
    """Return the script if a trial may safely import it, and the line that starts workers if it has no guard."""
    script, worker = main_script(), job.worker
    if not script or worker is None or not worker.fresh or not worker.runs_script:
        return "", None
    if (line := unguarded(site.stack)) is None:
        return (script if has_guard(script) else ""), None
    return "", line if site.started and not site.does.pool_starts else None


def with_missing_guard(outcome: Outcome, job: Job, line: Unguarded | None) -> Outcome:
    if line is None:
        return outcome
    chain = Describer(job.namespace).chain(job.arguments[0], [])
    script = Definition("__main__", "__main__", "script", line.place)
    culprit = Culprit("load", "no-main-guard", chain, _ERROR, script, certain=line.certain)
    return dataclasses.replace(outcome, culprits=(culprit, *outcome.culprits))
