"""Turn a trial's culprits into problems: choose the rule and the object to blame, and join the repeats."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ipython_pickleviz.known.record import HANDLE
from ipython_pickleviz.known.types import known
from ipython_pickleviz.report.facts import Culprit, Problem, Thing, Trial
from ipython_pickleviz.rules import bound_method, unknown
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.rules.rule import Rule, raised_in_dump

_PICKLING = ("dump", "load")
_OF_VARIABLES = ("missing-global", "stale-module-state", "unset-global", "unshared-global")
_ORDER = {rule: position for position, rule in enumerate(RULES)}
_OBSERVERS = {rule.observes: rule for rule in RULES.values() if rule.observes}


class _Blame(NamedTuple):
    rule: Rule
    culprit: Culprit
    at: int

    @property
    def thing(self) -> Thing:
        return self.culprit.chain[self.at]

    @property
    def family(self) -> str:
        """Stages in which one object's failures are the same trouble."""
        return "pickling" if self.culprit.stage in _PICKLING else self.culprit.stage


def problems_of(trial: Trial) -> list[Problem]:
    blames = _outermost_only([_blame(culprit) for culprit in trial.outcome.culprits])
    groups: dict[Hashable, list[_Blame]] = {}
    for blame in blames:
        groups.setdefault(_cause(blame), []).append(blame)
    return [_problem(trial, group) for group in groups.values()]


def count_of(problem: Problem) -> int:
    """How many objects share the problem. Several culprits inside one object are repeated together."""
    members = ((problem.culprit, problem.index), *problem.others)
    repeats: dict[Hashable, int] = {}
    for culprit, at in members:
        inside = tuple(thing.step.label for thing in culprit.chain[at + 1 :])
        repeats[inside] = repeats.get(inside, 0) + culprit.repeats
    return len({culprit.chain[at].identity for culprit, at in members}) + max(repeats.values())


def _blame(culprit: Culprit) -> _Blame:
    if culprit.observation is not None:
        return _Blame(_OBSERVERS[type(culprit.observation)], culprit, len(culprit.chain) - 1)
    claims = [(rule.recognise(culprit), rule) for rule in RULES.values() if rule is not unknown.RULE]
    found = [(at, rule) for at, rule in (*_by_type(culprit), *claims) if at is not None]
    at, rule = min(found, key=lambda claim: claim[0]) if found else (unknown.RULE.recognise(culprit) or 0, unknown.RULE)
    dragged = culprit.stage in (*_PICKLING, "hash") and culprit.cause not in (*_OF_VARIABLES, "no-main-guard")
    if dragged and bound_method.dragging_method(culprit, at) is not None:
        rule = bound_method.RULE
    return _Blame(rule, culprit, at)


def _by_type(culprit: Culprit) -> Iterator[tuple[int, Rule]]:
    """The claims of known types. The rule for handles knows its own, and where one is only part of something else."""
    for at, thing in enumerate(culprit.chain) if raised_in_dump(culprit) else ():
        record = known(thing.bases if thing.kind == "instance" else ())
        is_blamed = record.rule != HANDLE if record.whole else at == len(culprit.chain) - 1
        if is_blamed and record.rule in RULES:
            yield at, RULES[record.rule]


def _outermost_only(blames: list[_Blame]) -> list[_Blame]:
    """Drop what fails inside an object that is blamed as a whole, and second rules for that object."""
    wholes: dict[tuple[str, int], _Blame] = {}
    for blame in sorted(blames, key=lambda blame: _ORDER[blame.rule.id]):
        if blame.rule.whole and blame.culprit.certain == (blame.family != "fork"):
            wholes.setdefault((blame.family, blame.thing.identity), blame)

    def stands(blame: _Blame) -> bool:
        if blame.culprit.cause == "no-main-guard":  # The fault is in the call, not in an object.
            return True
        if any((blame.family, thing.identity) in wholes for thing in blame.culprit.chain[: blame.at]):
            return False
        rival = wholes.get((blame.family, blame.thing.identity))
        return rival is None or rival.rule is blame.rule or blame.culprit.cause == "main-name"

    return list(filter(stands, blames))


def _cause(blame: _Blame) -> Hashable:
    """Equal for the instances of one failing class, and for what sits in the same attribute of the same class."""
    culprit, thing = blame.culprit, blame.thing
    kind = blame.rule.id, culprit.stage, culprit.certain
    if culprit.definition is not None and not blame.rule.whole and blame.rule is not unknown.RULE:
        place = culprit.definition.place
        # Python 3.10 records no column, so two lambdas on one line differ only in where they are kept.
        vague = culprit.definition.qualname.endswith("<lambda>") and (place is None or place.column is None)
        return *kind, culprit.definition, _slot(blame) if vague else None
    if thing.kind == "method" and not blame.rule.whole:  # one function may be bound under many names
        return *kind, thing.definition
    if culprit.cause in _OF_VARIABLES:
        return *kind, culprit.details.bound_at or thing.path, culprit.details.variable
    return *kind, thing.type, _slot(blame)


def _slot(blame: _Blame) -> Hashable:
    """The nearest holder's class, and the steps from there without their indices."""
    culprit = blame.culprit
    holders = [
        at
        for at in range(blame.at)
        if culprit.chain[at].kind != "container" and culprit.chain[at].traits.length is None
    ]
    start = holders[-1] if holders else 0
    steps = tuple("" if below.step.repeated else below.step.label for below in culprit.chain[start + 1 : blame.at + 1])
    owner = culprit.chain[start].type if holders else culprit.argument
    return owner, tuple(dict.fromkeys(steps))


def _problem(trial: Trial, group: list[_Blame]) -> Problem:
    first = group[0]
    return Problem(
        first.rule.id,
        trial.site,
        "error" if trial.is_error(first.culprit) else "warning",
        first.culprit,
        first.at,
        tuple((blame.culprit, blame.at) for blame in group[1:]),
        elsewhere=trial.is_prediction(first.culprit),
    )
