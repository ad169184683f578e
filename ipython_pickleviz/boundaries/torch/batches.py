"""A loader's first batches, for a comparison: from real workers with its own settings, and with ``num_workers=0``."""

from __future__ import annotations

import copy
import math
import multiprocessing
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.torch.batch_record import (
    Script,
    conclude,
    in_the_order_of,
    own_generators,
    wrong_split,
)
from ipython_pickleviz.boundaries.torch.batch_worker import (
    WORKER_MODULE,
    Batch,
    BatchWorker,
    Started,
    WorkerInfo,
    started_file,
    states_of,
)
from ipython_pickleviz.boundaries.torch.sent import gives_items, is_loader, is_stream
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof import hazards
from ipython_pickleviz.proof.put_back import Noted, putting_back, used_up_by_reading
from ipython_pickleviz.proof.reference import (
    WITHOUT_FORK,
    cannot_be_put_back,
    refuse_to_run_hooks_twice,
    run_here,
    why_not_run,
)
from ipython_pickleviz.proof.sides import Call, Failure, Result, Side, Terms
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.task_worker import PoolTask
from ipython_pickleviz.proof.tasks import Tasks
from ipython_pickleviz.proof.workers import Workplace, process_names, workplace
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.trial.guards.onethread import replaced

_WORKERS = 2
"""One would hide that each has its own copy, and more would only take longer."""
_BATCHES_EACH = 2
_TIMED_OUT = "DataLoader timed out"
_STREAM_ITEMS, _STREAM_SECONDS = 256, 1


def can_be_loaded(value: object) -> bool:
    """Whether a loader could take it as its dataset."""
    return "torch" in sys.modules and gives_items(value) and not isinstance(value, Mapping)


def _is_datapipe(dataset: object) -> bool:
    return any(name.startswith("torch.utils.data.datapipes.") for name in reflect.lineage(type(dataset)))


def call_for(name: str, value: object, method: str) -> Call:
    """For an object that was named. One that gives items is put into a loader."""
    if is_loader(value):
        return Batches(value, method)
    if can_be_loaded(value):
        return Batches(sys.modules["torch"].utils.data.DataLoader(value, batch_size=None), method)
    return Tasks({name: value}, multiprocessing.get_context(method), "", not_run="it gives no items")


@dataclass
class Batches(Call):
    loader: Any
    method: str

    @property
    def start_method(self) -> str:
        return self.method

    @property
    def _workers(self) -> int:
        return int(min(max(self.loader.num_workers, 1), _WORKERS))

    @property
    def _is_batched(self) -> bool:
        return self.loader.batch_sampler is not None

    @property
    def _goes_in_order(self) -> bool:
        is_sequential = type(self.loader.sampler) is sys.modules["torch"].utils.data.SequentialSampler
        return is_sequential and (self.loader.batch_size is not None or not self._is_batched)

    @property
    def _roots(self) -> dict[str, object]:
        return {"dataset": self.loader.dataset, "collate_fn": self.loader.collate_fn}

    @property
    def _all_roots(self) -> dict[str, object]:
        names = "sampler", "batch_sampler", "worker_init_fn"
        return self._roots | {name: getattr(self.loader, name) for name in names}

    def caveat(self, *, in_copy: bool) -> str:
        reach = Reach(self._all_roots)
        if not in_copy and (name := used_up_by_reading(reach)):
            return cannot_be_put_back(name)
        return hazards.side_effect(reach, in_copy=in_copy, is_confined=in_copy)

    def _batch_count(self, items: int) -> int:
        size = (self.loader.batch_size or items) if self._is_batched else 1  # A batch sampler's is not known.
        return max(self._workers * _BATCHES_EACH, math.ceil(items / size))

    def _stream_batches(self, terms: Terms) -> int:
        """A wrong split of a stream shows only among many items, or at its end."""
        return self._batch_count(max(terms.items, _STREAM_ITEMS) if self._workers > 1 else terms.items)

    def _indices(self, terms: Terms) -> list[Any] | None:
        """What the sampler gives for each of the batches to compare; ``None`` for a stream."""
        if is_stream(self.loader.dataset):
            return None
        randomness.seed()
        sampler = self.loader.batch_sampler if self._is_batched else self.loader.sampler
        first = list(islice(sampler if terms.in_copy else self._copy_of(sampler), self._batch_count(terms.items)))
        return first + self._later_indices(len(first)) if self._goes_in_order else first

    def _later_indices(self, taken: int) -> list[Any]:
        """Those of the middle batch and the last. The first items may all be of one file, class or dataset."""
        rows, size = range(len(self.loader.sampler)), self.loader.batch_size or 1
        count = len(rows) // size if self.loader.drop_last else math.ceil(len(rows) / size)
        starts = [number * size for number in sorted({count // 2, count - 1}) if number >= taken]
        return [list(rows[start : start + size]) if self._is_batched else start for start in starts]

    def _copy_of(self, sampler: object) -> Any:
        """It may shuffle in place, or count its epochs. It shares the dataset, and generators that are put back."""
        reach = Reach(self._all_roots)
        shared = [self.loader.dataset, *randomness.generators_in(reach).values()]
        return copy.deepcopy(sampler, {id(it): it for it in shared})

    def _why_no_indices(self) -> str:
        try:
            self._copy_of((self.loader.sampler, self.loader.batch_sampler))
        except Exception:
            return cannot_be_put_back("sampler")
        return ""

    def _like_the_original(self, indices: list[Any] | None, **options: Any) -> Any:
        torch, original = sys.modules["torch"], self.loader
        if indices is None:
            options |= {"batch_size": original.batch_size, "drop_last": original.drop_last}
        elif self._is_batched:
            options["batch_sampler"] = indices
        else:
            options |= {"batch_size": None, "sampler": indices}
        return torch.utils.data.DataLoader(original.dataset, generator=torch.Generator().manual_seed(0), **options)

    def _add(self, side: Side, items: list[State], batch: State, keys: Any, worker: int) -> None:
        """``keys`` is what the sampler gave for it, if anything."""
        first = side.count()
        number = len(side.results) - first
        keys = keys if self._is_batched else [keys]
        if type(keys) is not list or len(keys) != len(items) or any(type(key) is not int for key in keys):
            keys = range(first, first + len(items))
        if is_later := self._goes_in_order and bool(keys) and keys[0] > first:
            number = keys[0] // (self.loader.batch_size or 1)
        side.results += [Result(f"item {key}", item, worker, is_later) for key, item in zip(keys, items, strict=True)]
        side.results.append(Result(f"batch {number}", batch, worker))

    # With workers.

    def in_workers(self, terms: Terms) -> Side:
        who = "a worker" if self._workers == 1 else f"{self._workers} workers"
        side = Side(f"{who} started by {self.method}", script=Script(), is_new_process=self.method != "fork")
        side.not_run = why_not_run(self._all_roots, terms)
        if not terms.in_copy:
            side.not_run = side.not_run or self._why_no_indices()
        refuse_to_run_hooks_twice(self._roots, terms)
        if side.not_run:
            arrived = Tasks(self._roots, multiprocessing.get_context(self.method), "", not_run=side.not_run)
            arrived.initializer = self.loader.worker_init_fn and PoolTask(self.loader.worker_init_fn)
            return replace(arrived.in_workers(replace(terms, in_copy=False)), script=Script(), noun="item")
        with putting_back(self._all_roots, terms), workplace(terms) as place:
            self._fetch_in_workers(side, place, terms)
        if side.failure is None:
            conclude(side, is_stream=is_stream(self.loader.dataset), has_init=self.loader.worker_init_fn is not None)
        return side

    def _fetch_in_workers(self, side: Side, place: Workplace, terms: Terms) -> None:
        script: Script = side.script
        iterator, indices = None, None
        try:
            indices, deadline = self._indices(terms), math.inf
            iterator = iter(self._with_workers(indices, place, terms))
            for number, answer in enumerate(_answers(iterator, terms.seconds)):
                batch: Batch = pickle.loads(answer)
                if batch.failure is not None:
                    side.failure = batch.failure
                    break
                # A batch's tensors can be taken only while their worker lives.
                collated = {"": pickle.loads(batch.pickled)}
                state = State(collated, terms.unsent, read_on=terms.in_copy, process_names=batch.process_names)
                self._add(side, batch.items, state, indices and indices[number], batch.worker)
                script.batches.append(replace(batch, pickled=b"", items=[]))
                if number + 1 == self._batch_count(terms.items):
                    deadline = real_time.monotonic() + _STREAM_SECONDS
                if indices is None and (number + 1 == self._stream_batches(terms) or real_time.monotonic() > deadline):
                    break
            else:
                script.has_ended = True
        except Exception as error:
            side.failure = self._failure(error, place, indices and indices[len(script.batches) :])
        finally:
            with suppress(AttributeError, RuntimeError):
                iterator._shutdown_workers()  # type: ignore[union-attr]
        files = (started_file(place, worker) for worker in range(self._workers))
        script.started = [pickle.loads(file.read_bytes()) for file in files if file.exists()]
        side.state = next((started.state for started in script.started), None)
        side.settings = script.batches[-1].settings if script.batches else {}

    def _with_workers(self, indices: list[Any] | None, place: Workplace, terms: Terms) -> Any:
        has_shared_memory = any(hazards.is_shared_memory(it.obj) for it in Reach(self._roots).found.values())
        last_batch = 1 if indices is None else len(indices) // self._workers
        worker = BatchWorker(
            self.loader.collate_fn,
            self.loader.worker_init_fn,
            place,
            terms,
            self._is_batched,
            has_shared_memory or not terms.in_copy,
            last_batch,
        )
        return self._like_the_original(
            indices,
            num_workers=self._workers,
            multiprocessing_context=_Context(multiprocessing.get_context(self.method), place, terms.seconds),
            collate_fn=worker,
            worker_init_fn=worker.start,
            prefetch_factor=1,
            timeout=1,
        )

    def _failure(self, error: Exception, place: Workplace, indices_left: list[Any] | None) -> Failure:
        has_started = started_file(place, 0).exists()
        failure = place.failure()
        if failure is not None and failure.how == "raised" and indices_left:
            keys = indices_left[0] if self._is_batched else [indices_left[0]]
            if type(keys) is list and all(type(key) is int for key in keys):
                at = f"`item {keys[0]}`" if len(keys) == 1 else f"the batch that begins with `item {keys[0]}`"
                return replace(failure, text=f"{failure.text} at {at}")
        if failure is None and _TIMED_OUT in str(error):
            return Failure("refused", "its first batches took too long")
        if failure is None and "DataLoader worker" in str(error):
            return Failure("raised", "no error, but died") if has_started else Failure("unsent", "a worker died")
        return failure or Failure.of(error, "unsent")

    # Without workers.

    def here(self, terms: Terms, workers: Side, stand_in_for: int | None = None) -> Side:
        side, script = Side(not_run=workers.not_run), workers.script
        if stand_in_for is None and workers.state is not None:
            with putting_back(self._roots, terms):
                side.state = State(self._roots, terms.unsent, before_init=self.loader.worker_init_fn is not None)
        if workers.failure is not None and workers.failure.how == "refused":
            side.not_run = workers.failure.text
        elif not terms.in_copy and workers.failure is not None:
            side.not_run = (
                "the workers did not get far enough to show that reading an item leaves the dataset unchanged"
            )
        elif not terms.in_copy and workers.altered:
            side.not_run = f"fetching changes `{workers.altered[0]}`, and {WITHOUT_FORK}"
        elif stand_in_for is not None and not terms.in_copy and script.started[stand_in_for].init_changes_objects:
            side.not_run = f"its `worker_init_fn` changes the dataset, and {WITHOUT_FORK}"
        elif stand_in_for is not None and _is_datapipe(self.loader.dataset):
            side.not_run = "a datapipe is split only in real workers"
        run_here(side, self._all_roots, terms, partial(self._fetch_here, side, terms, workers, stand_in_for))
        if stand_in_for is None and is_stream(self.loader.dataset) and self._workers > 1:
            is_all = script.has_ended and not self.loader.drop_last and self.loader.num_workers == self._workers
            side.wrong_split = wrong_split(workers.results, side.results, workers_gave_all=is_all)
            side.results = in_the_order_of(workers.results, side.results)
        return side

    def _fetch_here(self, side: Side, terms: Terms, workers: Side, stand_in_for: int | None) -> None:
        script, has_failed = workers.script, workers.failure is not None
        own = own_generators(script)
        numbers = [at for at, batch in enumerate(script.batches) if stand_in_for in (None, batch.worker)]

        def set_draws(draws: randomness.Draws) -> None:
            randomness.set_draws(self._roots, {route: state for route, state in draws.items() if route in own})

        def collate(data: object) -> tuple[list[State], object]:
            return states_of(data, terms, is_batched=self._is_batched), self.loader.collate_fn(data)

        noted = Noted(Reach(self._roots))
        try:
            indices = self._indices(terms)
            if indices is not None and stand_in_for is not None:
                indices = [indices[at] for at in numbers]
            count = len(numbers) + script.has_ended
            if indices is not None:
                count = len(indices)
            elif stand_in_for is None and (script.has_ended or has_failed):
                count = self._stream_batches(terms) if script.has_ended else self._batch_count(terms.items)
            with ExitStack() as stack:
                if stand_in_for is not None:
                    self._stand_in(script.started[stand_in_for], stack, terms)
                if script.started:
                    set_draws(script.started[stand_in_for or 0].after_init)
                iterator = iter(self._like_the_original(indices, collate_fn=collate))
                for at in range(count):
                    if at < len(numbers) and (at or indices is not None):
                        set_draws(script.batches[numbers[at]].draws)
                    if (fetched := next(iterator, None)) is None:
                        break
                    state = State({"": fetched[1]}, terms.unsent, read_on=terms.in_copy, process_names=process_names())
                    self._add(side, fetched[0], state, indices and indices[at], stand_in_for or 0)
        except Exception as error:
            side.failure = Failure.of(error, "raised")
        if self._workers > 1:  # A worker that opens its file only as it fetches cannot see this itself.
            side.carried = next((name_in(route) for route in noted.cursors() if route not in own), "")

    def _stand_in(self, started: Started, stack: ExitStack, terms: Terms) -> None:
        """A ``worker_init_fn`` may change any setting, so it runs only in a throwaway copy."""
        info = WorkerInfo({**started.info, "dataset": self.loader.dataset})
        stack.enter_context(replaced(vars(sys.modules[WORKER_MODULE]), "_worker_info", info))
        if terms.in_copy and self.loader.worker_init_fn is not None:
            randomness.set_draws({}, started.before_init)
            self.loader.worker_init_fn(info.id)


def _answers(iterator: Any, seconds: float) -> Iterator[bytes]:
    """Wait for each in short steps. Without ``SIGCHLD``, torch notices a dead worker only when a wait runs out."""
    deadline = real_time.monotonic() + seconds
    while True:
        try:
            yield next(iterator)
        except StopIteration:
            return
        except RuntimeError as error:
            if _TIMED_OUT not in str(error) or real_time.monotonic() > deadline:
                raise


class _Context(multiprocessing.context.BaseContext):
    """The start method's own context, but for how its processes start."""

    def __init__(self, context: Any, place: Workplace, seconds: float) -> None:
        self._context, self._name, self._place, self._seconds = context, context._name, place, seconds

    def Process(self, **options: Any) -> Any:  # noqa: N802 - the name that a DataLoader calls
        worker = self._context.Process(**options)

        def start() -> None:
            del worker.start  # It would be pickled along.
            self._place.start(worker, worker.start, self._seconds)

        worker.start = start
        return worker
