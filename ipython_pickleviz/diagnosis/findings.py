"""Put a problem into words."""

from __future__ import annotations

from ipython_pickleviz.diagnosis.blame import count_of
from ipython_pickleviz.diagnosis.places import Places
from ipython_pickleviz.diagnosis.whereabouts import lines_on_item, lines_on_source, lines_on_workers
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.model import MAX_MORE_PATHS, Finding, Fix, SourceLine
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.rules.rule import NOT_THE_SAME, is_saved

_ELSEWHERE = (
    "It works here, where workers are forked, but would fail on macOS, on Windows, on Python 3.14 or in a spawned "
    "DDP rank."
)
_UNHASHED = "The call goes on, but its result will never be found in the cache again."
_SAVE_WEIGHTS = "To keep only the weights, save the model's `state_dict()` instead. To save the whole model:"
_HANGS = "The worker cannot send it back, so the loader would wait for ever."


def finding_of(problem: Problem, fixes: tuple[Fix, ...], places: Places, source: SourceLine | None) -> Finding:
    """The finding, less its place in the graph."""
    rule, culprit, thing = RULES[problem.rule], problem.culprit, problem.blamed
    deepest = culprit.chain[-1]
    definition = culprit.definition if thing is deepest else None
    if definition is None and thing.kind in ("class", "function", "method", "module"):
        definition = thing.definition
    paths = dict.fromkeys(other.chain[at].path for other, at in problem.others if other.chain[at].path != thing.path)
    advice = rule.special_advice(problem) or rule.advice
    if _is_in_saved_model(problem) and "state_dict()" not in advice:
        advice = f"{_SAVE_WEIGHTS} {advice}"
    if not fixes:
        fixes = (Fix("What to do", "advice", note=advice, id="general-advice"),)
    return Finding(
        rule=rule.id,
        stage=culprit.stage,
        severity=problem.severity,
        type=thing.type,
        name=definition.qualname if definition else "",
        argument=culprit.argument,
        path=thing.path,
        exact=thing.exact,
        message="\n".join([message_of(problem, places), *lines_on_source(problem, source)]),
        source=source,
        count=count_of(problem),
        more_paths=tuple(paths)[:MAX_MORE_PATHS],
        fixes=fixes,
        title=rule.title,
        headline=NOT_THE_SAME if culprit.stage == "fork" else rule.headline,  # A fork pickles nothing.
        advice=advice,
        detail=culprit.error,
        deepest_type=deepest.type,
        deepest_path=deepest.path,
        variable=next(iter(thing.variables), ""),
        defined_at=places.of(culprit.details.bound_at) or places.of((definition or thing.definition).place),
        elsewhere=problem.elsewhere,
        lanes=culprit.observation.lanes if culprit.observation else (),
    )


def _is_in_saved_model(problem: Problem) -> bool:
    return is_saved(problem) and any(thing.is_a("torch.nn.modules.module.Module") for thing in problem.holders)


def message_of(problem: Problem, places: Places) -> str:
    cause = f"{RULES[problem.rule].message(problem)} {_consequence(problem)}".strip()
    return "\n".join([cause, *lines_on_item(problem), *lines_on_workers(problem.culprit.observation, places)])


def _consequence(problem: Problem) -> str:
    culprit, site = problem.culprit, problem.site
    if problem.elsewhere:
        return _ELSEWHERE
    if culprit.stage == "hash" and not site.fatal:
        return _UNHASHED
    if culprit.stage == "return" and not culprit.details.loading:
        return _HANGS if site.does.can_hang else "The worker cannot send it back."
    return site.does.copy_remark if site.action == "copy" else ""
