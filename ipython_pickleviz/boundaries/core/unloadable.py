"""The trial of a message that has arrived and cannot be rebuilt."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.objects.walk import walk
from ipython_pickleviz.report.facts import Details, Outcome
from ipython_pickleviz.report.model import Stage
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.job import Adapter, Visit
from ipython_pickleviz.trial.loading.salvage import Salvager
from ipython_pickleviz.trial.picklers.unpickled import NoEngine
from ipython_pickleviz.trial.run import run_trial


def salvaged(data: bytes, take_apart: Callable[[Any], list[Argument]], stage: Stage) -> Outcome | None:
    """The trial of a message that has arrived and cannot be rebuilt."""
    with suppress(Exception):
        salvager = Salvager(bytes(data), lambda module: "multiprocessing." in module and not module.endswith(".pool"))
        arguments = take_apart(salvager.load())
        adapter = _Salvaged(salvager.failures, stage)
        outcome = run_trial(jobs.make_job("worker", arguments, Scope({}), NoEngine(), adapter))
        return dataclasses.replace(outcome, size=len(data)) if outcome.culprits else None
    return None


class _Salvaged(Adapter):
    def __init__(self, failures: Sequence[tuple[object, str]], stage: Stage) -> None:
        self._errors, self._stage = {id(obj): error for obj, error in failures}, stage

    def inspect(self, visit: Visit) -> None:
        for trail in walk(visit.payload, budget=200_000, ends=50_000, code=False):
            error = self._errors.get(id(trail[-1])) or self._errors.get(id(type(trail[-1])))
            is_class_of_holder = len(trail) > 1 and type(trail[-2]) is trail[-1]
            if error and not is_class_of_holder:
                visit.fail(
                    trail[0], "raised", error, stage=self._stage, beyond=trail[1:], details=Details(loading=True)
                )
