"""Add what real workers were seen to do to the trial of the call that started them."""

from __future__ import annotations

from dataclasses import replace

from ipython_pickleviz.report.facts import Culprit, Thing, Trial
from ipython_pickleviz.report.observations import Observation


def with_observation(trial: Trial, observation: Observation, chain: tuple[Thing, ...]) -> Trial:
    """``chain`` leads to the object that the observation is about."""
    culprit = Culprit("run", "observed", chain, observation=observation)
    return replace(trial, outcome=replace(trial.outcome, culprits=(*trial.outcome.culprits, culprit)))
