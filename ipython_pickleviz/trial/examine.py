"""One trial from dump to facts, in whichever process it runs."""

from __future__ import annotations

import dataclasses
import gc
from contextlib import ExitStack, nullcontext, suppress

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Outcome
from ipython_pickleviz.report.model import NOT_LOADED, Unchecked
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.guards.limits import Clock, TimeUp
from ipython_pickleviz.trial.job import FatalHooks, Job, Visit
from ipython_pickleviz.trial.loading import methods, names, reach, rehearsal
from ipython_pickleviz.trial.locating.culprits import locate
from ipython_pickleviz.trial.locating.snapshot import Snapshot
from ipython_pickleviz.trial.sizing.excess import find_excess
from ipython_pickleviz.trial.sizing.ledger import Ledger
from ipython_pickleviz.trial.sizing.saving import saving_of
from ipython_pickleviz.trial.sizing.views import remarks_on
from ipython_pickleviz.trial.sizing.workers import costs_of
from ipython_pickleviz.trial.usage import measure_usage

ANALYSIS_SECONDS = 5
"""The least time that finding paths and sizes gets, however long the dump took."""

NOT_PREDICTED = (
    "it is too large for a quick check of whether it would work on macOS or Windows; `--target spawn` checks all of it"
)
_DOING = {"dump": "pickling", "lookup": "importing", "load": "loading", "slow load": "loading"}


def examine(
    job: Job, clock: Clock, fatal_hooks: FatalHooks, scratch: str, *, isolated: bool
) -> tuple[Outcome, list[object]]:
    """Return the outcome, and the objects that the trial made. A forked child exits without freeing those."""
    if job.fetch is not None:
        try:
            with guard.refusing(scratch):
                job = dataclasses.replace(
                    job, arguments=job.fetch() or [dataclasses.replace(job.arguments[0], value=(), shown=None)]
                )
        except Exception as error:
            reason = f"its items could not be sampled: {guard.refusal(error) or reflect.error_text(error)}"
            return Outcome(unchecked=(Unchecked(job.arguments[0].path, reason),)), []
    outcome, leftovers = _attempt(Visit(job, clock, fatal_hooks, isolated=isolated), scratch)
    if any(adapter.tracks_temporaries() for adapter in job.adapters):
        with guard.refusing(scratch):  # Freeing the objects runs their finalizers, which are user code too.
            leftovers.clear()
            gc.collect()
        if any([adapter.needs_second_dump() for adapter in job.adapters]):  # noqa: C419 - each one must be asked
            clock.allow(clock.seconds)
            outcome, leftovers = _attempt(Visit(job, clock, fatal_hooks, isolated=isolated), scratch)
    return outcome, leftovers


def _attempt(visit: Visit, scratch: str) -> tuple[Outcome, list[object]]:
    clock, leftovers = visit.clock, list[object]([visit])
    try:
        leftovers += _dump_and_load(visit, scratch)
        if visit.failures:
            with guard.refusing(scratch), suppress(TimeUp):  # Only the fixes need this, so it may time out.
                reach.annotate(visit)
    except TimeUp as error:
        leftovers.append(error)  # Its frames may hold millions of objects, and there is no time to free them.
        reason = f"{_DOING[clock.phase]} it reached the time limit of {clock.seconds:g} s"
        visit.skip(visit.payload, reason, limit=True)
    except MemoryError:
        visit.sink.chunks = None
        visit.skip(visit.payload, "the check reached its memory limit", limit=True)
    clock.begin("analysis")
    clock.allow(max(clock.seconds, ANALYSIS_SECONDS))
    figures = visit.job.figures
    thorough = figures == "all" or (figures == "all if it pickles" and visit.complete)
    ledger = Ledger(visit, thorough=thorough)
    if visit.job.costs:
        find_excess(visit, ledger)
    located = locate(visit)
    snapshot = Snapshot(visit, ledger)
    graph = snapshot.graph(located)
    drawn = list(zip(snapshot.nodes[1:], snapshot.objects[1:], strict=True))
    outcome = Outcome(
        tuple(located.culprits),
        tuple(located.unchecked),
        None if visit.over_budget else visit.size,
        graph,
        snapshot.identities,
        visit.digests,
        visit.descriptors,
        frozenset(visit.provided),
        visit.watched,
        costs_of(visit),
        saving_of(visit, ledger, drawn) if thorough else None,
        frozenset(map(reflect.qualified, visit.classes().values())),
        remarks=remarks_on(visit, ledger, drawn) if thorough else (),
    )
    return outcome, leftovers


def _dump(visit: Visit) -> None:
    budget, clock = visit.job.budget, visit.clock
    if budget is None or budget >= clock.left:
        visit.job.engine.dump(visit.payload, visit)
        return
    clock.set_alarm(budget)
    try:
        visit.job.engine.dump(visit.payload, visit)
    except TimeUp:
        visit.complete, visit.over_budget = False, True
        visit.skip(visit.payload, NOT_PREDICTED)
    finally:
        clock.allow(clock.left)


def _dump_and_load(visit: Visit, scratch: str) -> list[object]:
    job = visit.job
    visit.clock.begin("dump")
    with ExitStack() as stack:
        # An audit hook slows every `id()`, so it is left out of the dump where the kernel guards the files.
        stack.enter_context(nullcontext() if guard.confined() else guard.refusing(scratch))
        for adapter in job.adapters:
            stack.enter_context(adapter.active(visit))
        if visit.measures_costs:
            _, usage = measure_usage(lambda: _dump(visit), forked=visit.isolated)
            visit.usage["dump"] = usage
        else:
            _dump(visit)
        visit.note_caught_refusal()
    visit.clock.leave()
    for adapter in job.adapters:
        adapter.inspect(visit)
    if job.worker is None:
        return []
    loadable = job.rehearse and visit.complete and visit.sink.chunks is not None
    names.predict(visit, job.worker, look_up=loadable)
    methods.find_replaced(visit)
    if not loadable:
        if job.rehearse and not visit.complete:  # Any other reason for not loading has been recorded already.
            visit.skip(visit.payload, NOT_LOADED)
        return []
    with guard.refusing(scratch):
        return rehearsal.rehearse(visit, job.worker)
