"""The parent's side of a DataLoader's traffic: indices out, items and state back."""

from __future__ import annotations

import dataclasses
import weakref
from itertools import islice
from typing import Any

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.core.watcher import Plan
from ipython_pickleviz.boundaries.torch import messages
from ipython_pickleviz.boundaries.torch.layout import Layout
from ipython_pickleviz.boundaries.torch.queues import LostMessage, WatchedQueue
from ipython_pickleviz.boundaries.torch.sent import is_stream
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.report.facts import Culprit, Outcome, Site, Thing, Trial
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.locating.describe import shown

_loaders: weakref.WeakKeyDictionary[WatchedQueue, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def layout_of(loader: Any) -> Layout:
    columns = getattr(loader.collate_fn, "__name__", "") == "default_collate"
    stateful = any(name.startswith("torchdata.stateful_dataloader.") for name in reflect.lineage(type(loader)))
    return Layout(not is_stream(loader.dataset), loader.batch_sampler is not None, columns, stateful)


def watch(iterator: Any, loader: Any, indices: Any) -> None:
    """Take over the queues of a worker that is about to start."""
    results = iterator._worker_result_queue
    if reflect.qualified(type(indices)) != "multiprocessing.queues.Queue":
        raise AttributeError("picklecheck does not know this loader's queues")
    if not is_watched(iterator):
        WatchedQueue.adopt(results, None, layout_of(loader))
        _loaders[results] = weakref.ref(loader)
    WatchedQueue.adopt(indices, results, results.layout)


def is_watched(iterator: Any) -> bool:
    return type(getattr(iterator, "_worker_result_queue", None)) is WatchedQueue


def take_lost_message(iterator: Any) -> LostMessage | None:
    return iterator._worker_result_queue.lost.popleft() if has_lost_message(iterator) else None


def has_lost_message(iterator: Any) -> bool:
    return is_watched(iterator) and bool(iterator._worker_result_queue.lost)


def loader_of(iterator: Any) -> Any:
    """``None`` if nothing but the iterator is left of it."""
    return _loaders[iterator._worker_result_queue]() if is_watched(iterator) else None


def trial_of(lost: LostMessage, site: Site, dataset: Argument) -> Trial:
    site = dataclasses.replace(site, action="send" if lost.outbound else "return")
    return Trial(site, named(lost.outcome, site, dataset))


def named(outcome: Outcome, site: Site, dataset: Argument) -> Outcome:
    """Put the user's names into a worker's paths, and say whose items these are."""
    names = {ord(messages.DATASET): dataset.path, ord(messages.LOADER): site.owner or "loader"}
    producer = origins.definition_of(type(shown(dataset)))

    def chain(things: tuple[Thing, ...]) -> tuple[Thing, ...]:
        return tuple(
            dataclasses.replace(thing, path=thing.path.translate(names), exact=thing.exact and dataset.exact)
            for thing in things
        )

    def culprit(old: Culprit) -> Culprit:
        aliases = tuple(map(chain, old.aliases))
        details = dataclasses.replace(old.details, producer=producer)
        return dataclasses.replace(old, chain=chain(old.chain), aliases=aliases, details=details)

    nodes = [dataclasses.replace(node, path=node.path.translate(names)) for node in outcome.graph.nodes]
    nodes[0] = dataclasses.replace(nodes[0], label=site.label)
    return dataclasses.replace(
        outcome,
        culprits=tuple(map(culprit, outcome.culprits)),
        unchecked=tuple(dataclasses.replace(item, path=item.path.translate(names)) for item in outcome.unchecked),
        graph=dataclasses.replace(outcome.graph, nodes=tuple(nodes)),
    )


def sample_plan(site: Site, dataset: Argument, scope: Scope, count: int, loader: Any = None) -> Plan:
    """Fetch the first items inside the trial, without the sampler, and try their way back. A loader collates them."""
    source: Any = dataset.value
    if loader is None:
        layout = Layout(not is_stream(source), batched=False, columns=False, stateful=False)
    else:
        layout = layout_of(loader)
    collate = (lambda item: item) if loader is None else loader.collate_fn
    size = (loader.batch_size or 1) if layout.batched else 1
    names = {ord(messages.DATASET): dataset.path, ord(messages.LOADER): site.owner}

    def fetch() -> list[Argument]:
        rows = (source[at] for at in range(len(source))) if layout.indexed else iter(source)
        taken = list(islice(rows, count))
        found = []
        for number, start in enumerate(range(0, len(taken), size)):
            batch = taken[start : start + size]
            index = list(range(start, start + len(batch))) if layout.batched else start
            found += messages.items(collate(batch if layout.batched else batch[0]), index, number, layout)
        return [dataclasses.replace(item, path=item.path.translate(names)) for item in found]

    job = jobs.queue_job(site.label, [dataset], scope, Worker(fresh=False), "return")
    return dataclasses.replace(site, action="return"), dataclasses.replace(job, fetch=fetch)
