"""Check one object that the user has named."""

from __future__ import annotations

import dataclasses
import sys

from ipython_pickleviz.boundaries.adapters.inherited import Inherited
from ipython_pickleviz.boundaries.adapters.tensors import FORKSERVER_DESCRIPTORS
from ipython_pickleviz.boundaries.core import jobs, targets
from ipython_pickleviz.boundaries.core.naming import Expression, Scope
from ipython_pickleviz.boundaries.core.watcher import Plan, Watcher
from ipython_pickleviz.boundaries.torch import batches, dataloader, sent, traffic
from ipython_pickleviz.diagnosis.assemble import verdict_of
from ipython_pickleviz.diagnosis.blame import problems_of
from ipython_pickleviz.report.facts import Behaviour, Site, Trial
from ipython_pickleviz.report.model import Cost, Destination
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.picklers.unpickled import NoEngine

_HASH_SECONDS = 5
"""The table is an extra, and dill is slow."""


def check_object(obj: object, watcher: Watcher, expression: Expression | None = None) -> None:
    scope, watcher.figures = watcher.scope(), "all if it pickles" if expression is None else "all"
    with watcher.contained("the object"):
        if not sent.is_loader(obj):
            site, arguments = _subject(obj, scope, expression)
            plans = [targets.plan(site, arguments, scope, watcher.options)]
            numbers = watcher.run(plans)
            if batches.can_be_loaded(obj):
                watcher.compare(plans, numbers, lambda: batches.call_for("", obj, plans[0][0].target))
            elif watcher.options.compare:
                reason = "there are no items to compare: it is no dataset, or torch is not imported"
                watcher.note(arguments[0].path, reason, limit=True)
            if count := watcher.options.sample:
                if sent.gives_items(obj):
                    watcher.run([traffic.sample_plan(site, arguments[0], scope, count)])
                else:
                    watcher.note(arguments[0].path, "it has no items to sample")
            return
        plans = dataloader.plans(obj, scope, watcher.options, started=False, asked=True, owner=expression)
        watcher.compare(plans, watcher.run(plans), lambda: batches.Batches(obj, plans[0][0].target))
        if plans[0][1] is not None and not watcher.options.sample:
            watcher.note(plans[0][0].owner, dataloader.RETURN_UNCHECKED)


def _subject(obj: object, scope: Scope, expression: Expression | None) -> tuple[Site, list[Argument]]:
    if sent.is_loader(obj):
        return sent.describe(obj, scope, expression)
    path, exact = expression or scope.expression(obj, "obj")
    site = Site(
        Behaviour(supposed=True),
        "check",
        "send",
        "spawn",
        owner=path,
        exact_owner=exact,
        stack=scope.stack,
        started=False,
    )
    return site, [Argument("obj", obj, path, exact)]


def destinations(
    obj: object, watcher: Watcher, expression: Expression
) -> tuple[tuple[Destination, ...], tuple[Cost, ...]]:
    """The verdict for each place that a dataset may go to, and what it costs there. A trial is not run twice."""
    scope = watcher.scope()
    site, arguments = _subject(obj, scope, expression)
    done = {
        trial.site.target: trial
        for trial in watcher.trials
        if trial.outcome.graph.nodes and trial.site.action != "return"
    }

    def trial(target: str, seconds: float = watcher.options.timeout, plan: Plan | None = None) -> Trial:
        if target not in done:
            aside = Watcher(
                dataclasses.replace(watcher.options, target=target, timeout=seconds), watcher.listener, figures="costs"
            )
            aside.run([plan or targets.plan(site, arguments, scope, aside.options)])
            done[target] = aside.trials[0]
        return done[target]

    inherited = jobs.make_job(site.label, arguments, scope, NoEngine(), Inherited())
    fork = trial("fork", plan=(dataclasses.replace(site, action="inherit", target="fork"), inherited))
    spawn = trial("spawn")
    # A fork server differs from spawn only in how many descriptors it takes, and in sharing the code's own files.
    code_has_files = any(thing.kind in ("class", "function") for it in fork.outcome.culprits for thing in it.chain)
    forkserver = trial("forkserver") if code_has_files or spawn.outcome.descriptors > FORKSERVER_DESCRIPTORS else spawn
    if costs := [culprit for culprit in spawn.outcome.culprits if culprit.cause == "many-objects"]:
        culprits = (*fork.outcome.culprits, *costs)  # a forked worker copies each page whose objects it touches
        fork = dataclasses.replace(fork, outcome=dataclasses.replace(fork.outcome, culprits=culprits))
    told = {problem.rule for reported in watcher.trials for problem in problems_of(reported)}
    table = [_row("fork", fork, told), _row("spawn", spawn, told), _row("forkserver", forkserver, told)]
    if "datasets.arrow_dataset" in sys.modules:
        table.append(_row("datasets", trial("datasets", min(watcher.options.timeout, _HASH_SECONDS)), told))
    else:
        table.append(Destination("datasets", "unchecked", "datasets has not been imported"))
    return tuple(table), spawn.outcome.costs


def _row(target: str, trial: Trial, told: set[str]) -> Destination:
    """``told`` has the rules that a finding or an earlier row explains, and gains the one that this row does."""
    problems = [problem for problem in problems_of(trial) if not problem.elsewhere]
    verdict = verdict_of(trial, problems)
    if verdict == "unchecked":
        reasons = (item.reason for item in trial.outcome.unchecked if item.limit)
        return Destination(target, verdict, next(reasons, "a finding is silenced"))
    if not problems:
        fine = {"fork": "nothing is pickled", "datasets": "it can be hashed"}
        return Destination(target, verdict, fine.get(target, "it can be sent and loaded"))
    worst = min(problems, key=lambda problem: problem.severity)
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    rule = RULES[worst.rule]
    advice = "" if rule.id in told else f"{rule.message(worst)} {rule.advice}".strip()
    told.add(rule.id)
    return Destination(target, verdict, f"{rule.title}: `{worst.blamed.path[:120]}`{more}", advice)
