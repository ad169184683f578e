"""Make the report from the trials of one check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ipython_pickleviz.diagnosis.blame import problems_of
from ipython_pickleviz.diagnosis.findings import finding_of
from ipython_pickleviz.diagnosis.highlights import Picture
from ipython_pickleviz.diagnosis.places import Places
from ipython_pickleviz.diagnosis.proposals import propose
from ipython_pickleviz.diagnosis.sources import source_of
from ipython_pickleviz.repair.errors import fault
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.cells import cell_name
from ipython_pickleviz.report.facts import FILE, Problem, Site, Trial
from ipython_pickleviz.report.model import NOT_LOADED, Crossing, ReportData, SourceLine, Unchecked, Verdict
from ipython_pickleviz.rules.registry import RULES

MAX_FINDINGS = 50
MAX_CROSSINGS = 50
_OFFER = "; add `--target spawn` to see what to fix before you raise `num_workers`"
_STAGES = ("dump", "hash", "load", "return", "fork", "run", "unstable", "cost")


@dataclass
class _Entry:
    """A problem, merged over the trials that found it."""

    problem: Problem
    trial: int
    ranks: set[int] = field(default_factory=set)
    met: dict[int, Problem] = field(default_factory=dict)
    """As each trial found it."""


def assemble(
    trials: Sequence[Trial], notes: Sequence[Unchecked], workspace: Workspace, *, safe_only: bool = False
) -> tuple[ReportData, dict[int, int]]:
    """The report, and the identity of the live object behind each node."""
    seen = [problems_of(trial) for trial in trials]
    found = [[problem for problem in problems if not RULES[problem.rule].is_remark] for problems in seen]
    remarks = [RULES[it.rule].message(it) for problems in seen for it in problems if RULES[it.rule].is_remark]
    remarks += [remark for trial in trials for remark in trial.outcome.remarks]
    entries = _merged(found)
    gaps = (item for trial, problems in zip(trials, found, strict=True) for item in _unchecked_of(trial, problems))
    unchecked = [*dict.fromkeys([*gaps, *notes])]
    if len(entries) > MAX_FINDINGS:
        unchecked.append(Unchecked("", f"{len(entries) - MAX_FINDINGS:,} more findings are not listed"))
    entries = entries[:MAX_FINDINGS]
    problems = [entry.problem for entry in entries]
    fixes, repair, faults = propose(problems, workspace, safe_only=safe_only)
    places = Places(workspace)
    sources = _sources(problems, workspace, places, faults)
    unchecked[:0] = dict.fromkeys(faults)

    picture = Picture(places)
    # Those with findings come first, so that they are sure of a place.
    listed = list(dict.fromkeys([*(entry.trial for entry in entries), *range(len(trials))]))[:MAX_CROSSINGS]
    roots: dict[int, int | None] = {}
    nodes: dict[int, int] = {}
    calls = Counter(label for label, _ in {(trial.site.label, trial.site.action) for trial in trials})
    repeated = {label for label, actions in calls.items() if actions > 1}
    for trial in listed:
        own = {number: entry.met[trial] for number, entry in enumerate(entries) if trial in entry.met}
        roots[trial], blamed = picture.add(trials[trial], own, ambiguous=trials[trial].site.label in repeated)
        nodes |= {number: node for number, node in blamed.items() if entries[number].trial == trial}
    listed.sort()
    findings = tuple(
        replace(
            finding_of(entry.problem, fixes[number], places, sources.get(number)),
            crossing=listed.index(entry.trial),
            node=nodes.get(number),
            ranks=tuple(sorted(entry.ranks)),
        )
        for number, entry in enumerate(entries)
    )
    data = ReportData(
        ok=not any(trial.fails for trial in trials) and not any(item.limit for item in unchecked),
        findings=findings,
        unchecked=tuple(sorted(unchecked, key=lambda item: not item.limit)[:MAX_FINDINGS]),
        graph=picture.graph(),
        repair=repair,
        crossings=tuple(_crossing(trials[trial], found[trial], roots[trial], workspace) for trial in listed),
        silenced=len({pair for trial in trials for pair in trial.silenced}),
        costs=next((trial.outcome.costs for trial in trials if trial.outcome.costs), ()),
        saving=next((trial.outcome.saving for trial in trials if trial.outcome.saving), None),
        watched=_watched(trials),
        remarks=tuple(dict.fromkeys(remarks))[:MAX_FINDINGS],
    )
    return data, picture.identities


def _unchecked_of(trial: Trial, problems: Sequence[Problem]) -> Iterator[Unchecked]:
    is_explained = any(problem.culprit.stage != "cost" for problem in problems) and not trial.silenced
    for item in trial.outcome.unchecked:
        yield replace(item, follows_finding=is_explained and item.reason == NOT_LOADED)


def _sources(
    problems: Sequence[Problem], workspace: Workspace, places: Places, faults: list[Unchecked]
) -> dict[int, SourceLine | None]:
    sources = {}
    program = cache(lambda: Program(workspace))
    for number, problem in enumerate(problems):
        try:
            sources[number] = source_of(problem, program(), places)
        except Exception as error:  # It costs the line, and never the finding.
            faults.append(fault(problem.blamed.path, error))
    return sources


def _watched(trials: Sequence[Trial]) -> str:
    """A tick must say what was looked at."""
    watched = [trial for trial in trials if trial.epochs_watched]
    if not watched:
        return ""
    workers, epochs = sum(trial.site.workers for trial in watched), max(trial.epochs_watched for trial in watched)
    who = "1 worker" if workers == 1 else f"{workers} workers"
    when = "1 epoch" if epochs == 1 else f"{epochs} epochs"
    if len({trial.epochs_watched for trial in watched}) > 1:
        when = f"up to {when}"
    sentence = f"Watched the first items of {who} in {when}"
    has_found = any(trial.silenced or any(it.observation for it in trial.outcome.culprits) for trial in watched)
    if has_found or any(trial.fails for trial in trials):
        return sentence
    return f"{sentence}: no repeats, and no changes lost in a worker"


def verdict_of(trial: Trial, problems: Sequence[Problem]) -> Verdict:
    if trial.fails:
        return "fails"
    if trial.silenced or any(item.limit for item in trial.outcome.unchecked):
        return "unchecked"
    return "warns" if any(not problem.elsewhere for problem in problems) else "ok"


def _merged(found: Sequence[Sequence[Problem]]) -> list[_Entry]:
    """Worst first. The same trouble at the same path is one entry, however many calls or ranks met it."""
    entries: dict[Hashable, _Entry] = {}
    for trial, problems in enumerate(found):
        for problem in problems:
            thing, site = problem.blamed, problem.site
            where: Hashable = thing.definition, thing.path, None if thing.exact else site.stack[:1]
            if (details := problem.culprit.details).module:  # one variable, however it is reached
                where = details.module, details.variable
            key: Hashable = problem.rule, problem.culprit.stage, problem.severity, problem.elsewhere, thing.type, where
            if problem.culprit.cause == "no-main-guard":  # one guard, before the first such call, mends them all
                key = problem.rule, problem.severity, problem.elsewhere
            entry = entries.setdefault(key, _Entry(problem, trial))
            entry.met.setdefault(trial, problem)
            entry.ranks |= {site.rank} if site.rank is not None else set()

    def badness(entry: _Entry) -> tuple[bool, bool, int]:
        return entry.problem.severity != "error", entry.problem.elsewhere, _STAGES.index(entry.problem.culprit.stage)

    return sorted(entries.values(), key=badness)


def _crossing(trial: Trial, problems: Sequence[Problem], root: int | None, workspace: Workspace) -> Crossing:
    site = trial.site
    summary = _summary(site, in_notebook=bool(workspace.cells))
    if summary.startswith(("sent ", "hashed ")) and any(map(_fails_the_call, problems)):
        summary = f"cannot be {summary}"
    if site.rank is not None:
        summary += f", on rank {site.rank}"
    cells = [workspace.compiled[place.file].cell for place in site.stack if place.file in workspace.compiled]
    if cells and (name := cell_name(cells[-1], None, "")):  # a report under its cell need not name that
        summary = f"in {name}, {summary}"
    verdict = verdict_of(trial, problems)
    return Crossing(
        site.label, site.action, site.target, verdict, summary, site.workers, trial.outcome.size, trial.times, root
    )


def _fails_the_call(problem: Problem) -> bool:
    return problem.culprit.stage in ("dump", "load", "return", "hash") and problem.severity == "error"


def _summary(site: Site, *, in_notebook: bool) -> str:
    workers = "a worker" if site.workers <= 1 else f"{site.workers} workers"
    if site.action == "send" and site.target in (site.pickler, FILE):
        return f"pickled by {site.pickler} for a file" if site.target == FILE else f"pickled by {site.pickler}"
    summary = {
        "none": "no workers, so nothing is pickled",
        "hash": "hashed by `datasets` to find its cache",
        "copy": "deep-copied",
        "inherit": f"inherited by {workers} through fork",
        "return": f"sent back by {workers}",
        "send": f"sent to {site.does.destination or f'{workers} started by {site.target}'}",
    }[site.action]
    if site.does.supposed and site.action in ("send", "inherit"):
        return f"as if {summary}"
    if site.does.fetches_items and not site.workers:
        if site.action != "none":
            return f"no workers; as if {summary}"
        return summary + _OFFER if in_notebook else summary
    return summary + (", not iterated" if site.does.fetches_items and not site.started and site.workers else "")
