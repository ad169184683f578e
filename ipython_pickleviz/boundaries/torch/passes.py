"""``--batches``: end each pass over a DataLoader early, and the program when a loader begins its third."""

from __future__ import annotations

import gc
import itertools
import math
import types
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.core.naming import user_stack
from ipython_pickleviz.boundaries.core.shortening import Shortening
from ipython_pickleviz.boundaries.core.watcher import Watcher, active_shortening, current_rank
from ipython_pickleviz.boundaries.torch import failures
from ipython_pickleviz.boundaries.torch.sent import built_at
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording.worker import ITEMS
from ipython_pickleviz.report.facts import Place

_PASSES = 2
_PASSES_OF_ONE_RANK = 20
_REQUESTS_PAST_THE_END = 1000
"""Code that takes batches in groups asks a few more times. A program that asks so often will never start again."""
_SECONDS_TO_READ_ON = 2.0
_ATTRIBUTE = "_picklecheck_pass"
_SHARDS = {"DistributedSampler", "BatchSamplerShard", "IterableDatasetShard"}
_WRAPPERS = (enumerate, zip, map, filter, itertools.chain, itertools.islice, tuple)
_NOTHING = object()


@dataclass
class _Loader:
    """The passes over one loader, and over those that the same line builds in its place."""

    loader: Callable[[], object]
    dataset: Callable[[], object]
    origin: tuple[tuple[Place, ...], str]
    """Where it was built, and the class of its dataset."""
    is_sharded: bool
    successors: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)
    """The loaders that were built since it was first iterated."""
    finished: int = 0
    begun: Counter[tuple[Place, ...]] = field(default_factory=Counter)
    """The passes that were asked for a batch, by where the program began them."""


@dataclass
class _Pass:
    shortening: Shortening
    loader: _Loader | None
    """``None`` for a pass that began before the check."""
    limit: int
    stack: tuple[Place, ...] = ()
    requests: int = 0
    is_cycled: bool = False
    is_over: bool = False


def note_built(loader: Any) -> None:
    if (shortening := active_shortening()) is not None:
        for known in shortening.loaders:
            known.successors.add(loader)


def begin(iterator: Any, loader: Any, watcher: Watcher) -> None:
    """Runs before any worker starts, or begins a further epoch."""
    __tracebackhide__ = True
    if (shortening := active_shortening()) is None:
        return
    shortening.end_again_if_ended()
    shortening.has_met_a_loader = True
    known, stack = _known(loader, shortening), user_stack()
    # A loader without shards may be one that only the first rank goes through, and all ranks must end together.
    is_of_one_rank = not known.is_sharded and any(other.is_sharded for other in shortening.loaders)
    allowed = _PASSES_OF_ONE_RANK if is_of_one_rank and current_rank(watcher.rank) is not None else _PASSES
    # A look at the first batch is no epoch, so a pass that was left early counts only at its own line.
    if max(known.finished, known.begun[stack]) >= allowed:
        name, _ = watcher.scope().expression(loader, "loader")
        which = "its third" if allowed == _PASSES else "a further"
        shortening.end_program(f"`{name}` began {which} pass")
    vars(iterator)[_ATTRIBUTE] = _Pass(shortening, known, shortening.batches, stack)


def _known(loader: Any, shortening: Shortening) -> _Loader:
    for known in shortening.loaders:
        if known.loader() is loader:
            return known  # type: ignore[no-any-return]
    origin = built_at[id(loader)][1] if id(loader) in built_at else (), reflect.qualified(type(loader.dataset))
    # A list cannot be referred to weakly, so its loader stands for it.
    dataset = weakref.ref(loader.dataset if type(loader.dataset).__weakrefoffset__ else loader)
    earlier = [known for known in shortening.loaders if known.origin == origin and loader in known.successors]
    if (replaced := _replaced_by(loader, earlier)) is not None:
        replaced.loader, replaced.dataset = weakref.ref(loader), dataset
        return replaced
    shortening.loaders.append(new := _Loader(weakref.ref(loader), dataset, origin, _is_sharded(loader)))
    return new


def _replaced_by(loader: Any, earlier: list[_Loader]) -> _Loader | None:
    """A loader is the next epoch's if it has the same dataset, or if the earlier dataset has been thrown away."""
    for known in earlier:
        if known.dataset() is loader.dataset:
            return known
    if earlier:
        gc.collect()  # A dataset that holds one of its own methods is freed no sooner.
    return next((known for known in earlier if known.dataset() is None), None)


def _is_sharded(loader: Any) -> bool:
    parts = loader.dataset, loader.sampler, loader.batch_sampler
    return any(name.rpartition(".")[2] in _SHARDS for part in parts for name in reflect.lineage(type(part)))


def next_batch(fetch: Callable[[Any], Any], iterator: Any, shortening: Shortening) -> Any:
    __tracebackhide__ = True
    shortening.end_again_if_ended()
    this = vars(iterator).get(_ATTRIBUTE)
    if this is None or this.shortening is not shortening:
        this = vars(iterator)[_ATTRIBUTE] = _Pass(shortening, None, shortening.batches)
    this.requests += 1
    if this.requests == 1 and this.loader is not None:  # Lightning makes iterators that it never asks.
        this.loader.begun[this.stack] += 1
    shortening.has_met_a_loader = True
    if this.requests > this.limit + _REQUESTS_PAST_THE_END:
        shortening.end_program("it kept asking for a further batch")
    if this.requests == this.limit + 1 and not (this.is_cycled or this.is_over) and _is_cycled(iterator):
        this.is_cycled, this.limit = True, _PASSES * this.limit  # It has only one pass, which stands for two.
    try:
        if this.requests <= this.limit:
            return fetch(iterator)
        _wind_down(fetch, iterator, shortening)
        raise StopIteration
    except StopIteration:
        if not this.is_over:
            this.is_over = True
            if this.loader is not None:
                this.loader.finished += 1
            if this.is_cycled or (this.requests <= this.limit and _is_cycled(iterator)):
                shortening.end_program("`itertools.cycle` was about to repeat its batches for ever")
        raise


def _wind_down(fetch: Callable[[Any], Any], iterator: Any, shortening: Shortening) -> None:
    """Let the pass end as it would if its sampler had run out.

    Workers then finish the batches that they were asked for, so each has a record however few the program has got.
    To them it is a pass that was left early, and not a stream that has ended.
    """
    __tracebackhide__ = True
    with suppress(StopIteration):
        deadline = real_time.monotonic() + _SECONDS_TO_READ_ON
        while not has_enough_to_judge(iterator) and real_time.monotonic() < deadline:
            fetch(iterator)
            shortening.has_cut_a_pass = True
        if next(iterator._sampler_iter, _NOTHING) is not _NOTHING:
            shortening.has_cut_a_pass = True
        iterator._sampler_iter = iter(())
        while True:
            fetch(iterator)
            shortening.has_cut_a_pass = True


def has_enough_to_judge(iterator: Any) -> bool:
    """Whether each worker has sent a batch, and of a stream enough: its first few items may be equal by chance."""
    batches = 1
    if iterator._num_workers > 1 and failures.is_stream(iterator):
        batch_size = getattr(iterator._index_sampler, "batch_size", None) or 1
        batches = max(math.ceil(ITEMS / batch_size) - iterator._prefetch_factor, 1)
    return bool(iterator._num_yielded >= iterator._num_workers * batches)


def _is_cycled(iterator: Any) -> bool:
    """Whether ``itertools.cycle`` is asking. It has no frame, and once a pass has ended it never asks again."""
    held: list[Any] = [it for it in gc.get_objects() if type(it) is itertools.cycle]
    for _ in range(4):
        held = gc.get_referents(*held)
        # A progress bar or Accelerate puts a generator in between, which is running now.
        if any(it is iterator or (type(it) is types.GeneratorType and it.gi_running) for it in held):
            return True
        held = [it for it in held if type(it) in _WRAPPERS]
    return False
