"""Something that is hashed differently in every run."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, inside, lazy, stability
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, short_type

_WHY = {
    "hash-order": "has its strings in the order of a set, which Python shuffles anew in every run",
    "random-id": "is a random id, made anew in every run",
    "timestamp": "holds the time of this run",
    "process-id": "holds the id of this process",
    "address": "holds a memory address",
    "unseeded": "is a random generator with no seed",
    "changed": "hashes differently than in the earlier run",
}


def _message(problem: Problem) -> str:
    why = _WHY[problem.culprit.details.why]
    return f"This {short_type(problem.blamed)} {why}, so `datasets` does not find its cache, and does the work again."


RULE = Rule(
    id="unstable-fingerprint",
    title="The cache will not be reused",
    headline=PICKLING_FAILS,
    explanation=(
        "`datasets` finds its cache by a hash of the function and of everything that the function uses. If any of "
        "that differs between runs, the work is silently done again each time: strings in the order of a set, random "
        "ids, timestamps, addresses, and generators with no seed."
    ),
    symptoms=(
        "map is recomputed in every run",
        "The fingerprint changes after a restart",
    ),
    advice=(
        "Sort what comes from a set, and store that in place of any set that the function refers to. Seed random "
        "generators, and keep ids and times out of what the function uses."
    ),
    recognise=caused_by("unstable"),
    message=_message,
    fixes=(
        stability.thaw,
        stability.sort,
        stability.seed,
        *groups.NARROWED,
        lazy.leave_behind,
        inside.move_inside,
    ),
)
