"""A loader's state and first batches, to compare after a repair. This runs in a throwaway copy and its worker."""

from __future__ import annotations

import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, count, islice
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from ipython_pickleviz.boundaries.core.probes import process, started_by
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.throwaway import explanation, guarded
from ipython_pickleviz.proof.view import ITEMS, Question, View, seed, seed_globals
from ipython_pickleviz.trial.guards import guard


def gives_items(value: object) -> bool:
    """Whether a loader could take it as its dataset."""
    cls = type(value)
    streams = "torch.utils.data.dataset.IterableDataset" in reflect.lineage(cls)
    indexed = all(reflect.class_attribute(cls, each) for each in ("__getitem__", "__len__"))
    return "torch" in sys.modules and (streams or (indexed and not isinstance(value, Mapping)))


def obj(method: str, name: str, value: object, question: Question) -> View:
    """An object that was named. One that gives items is put into a loader."""
    if not gives_items(value):
        return process(method, {name: value}, question)
    return loader(method, sys.modules["torch"].utils.data.DataLoader(value, batch_size=None), question)


def _sampling(original: Any, items: int) -> dict[str, Any]:
    """The options for a loader's first batches or, given their number, for its first items one by one."""
    batched = original.batch_sampler is not None
    if isinstance(original.dataset, sys.modules["torch"].utils.data.IterableDataset):
        return {"batch_size": 1 if items and batched else original.batch_size, "drop_last": original.drop_last}
    if not batched:
        return {"batch_size": None, "sampler": list(islice(original.sampler, items or ITEMS))}
    if items:
        return {"batch_sampler": [[index] for index in islice(chain.from_iterable(original.batch_sampler), items)]}
    return {"batch_sampler": list(islice(original.batch_sampler, ITEMS))}


def _numbers(options: dict[str, Any]) -> Iterator[int]:
    """The index of each item, or its position where that is no number."""
    indices = options.get("sampler") or [index for (index,) in options.get("batch_sampler", ())]
    return iter(indices) if indices and all(type(index) is int for index in indices) else count()


def loader(method: str, original: Any, question: Question) -> View:
    """A loader of our own, with one worker. Before the repair that is forked, and so is a copy of the parent."""
    torch = sys.modules["torch"]
    seed()
    options = _sampling(original, question.items)
    numbers = _numbers(options) if question.items else count()
    method = method if question.repaired else "fork"
    report = str(Path(tempfile.mkdtemp(), "state"))
    worker = _Worker(
        original.collate_fn,
        original.worker_init_fn,
        question,
        report,
        guard.confined(),
        original.batch_sampler is not None,
    )
    view = View(noun="item" if original.batch_sampler is None or question.items else "batch")
    generator = torch.Generator().manual_seed(0)
    ours = torch.utils.data.DataLoader(
        original.dataset,
        num_workers=1,
        multiprocessing_context=method,
        collate_fn=worker,
        worker_init_fn=worker.start,
        generator=generator,
        prefetch_factor=1,
        **options,
    )
    states: list[State] = []
    try:
        for answer in islice(ours, question.items or ITEMS):
            states.append(_received(answer, question))  # while their worker lives
        view.count, view.items = len(states), _joined(view.noun, states, numbers)
    except _UnsendableError as error:
        view.unsendable = str(error)
    except Exception as error:
        if Path(report).exists() and "exited unexpectedly" not in str(error):
            view.fail(error)
            view.failed_at = next(islice(numbers, len(states), None), 0)
            view.raised = view.raised and reflect.class_qualname(type(error))
        else:
            view.unsendable = explanation(error)
    if Path(report).exists():
        view.state = pickle.loads(Path(report).read_bytes())
    return started_by(method, view)


class _UnsendableError(Exception):
    """A batch cannot make its way back."""


@dataclass
class _Worker:
    """Takes the place of ``collate_fn`` and ``worker_init_fn``, in the worker."""

    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    question: Question
    report: str
    confined: bool
    batched: bool

    def start(self, number: int) -> None:
        guard.inherit(confined=self.confined)
        vars(self)["guards"] = guards = ExitStack()
        guards.enter_context(guarded())
        try:
            if self.worker_init_fn is not None:
                self.worker_init_fn(number)
        finally:
            roots = {
                "dataset": sys.modules["torch"].utils.data.get_worker_info().dataset,
                "collate_fn": self.collate_fn,
            }
            state = None if self.question.items else State(roots, self.question.unsent, read_on=False)
            Path(self.report).write_bytes(pickle.dumps(state))
        seed()
        if self.question.items:
            seed_globals()

    def __call__(self, data: object) -> object:
        if self.question.items:
            return self._item(data)
        batch = self.collate_fn(data)
        if not self.question.repaired:
            return State({"": batch}, self.question.unsent)
        try:
            return bytes(ForkingPickler.dumps(batch))
        except Exception as error:
            return explanation(error)

    def _item(self, data: Any) -> State:
        """The item, and what a ``collate_fn`` of the user's makes of a batch of it alone."""
        roots = {"": data[0] if self.batched and type(data) is list and len(data) == 1 else data}
        state = State(roots)
        if origins.definition_of(self.collate_fn).module.startswith("torch.utils.data."):
            return state
        try:
            collated = self.collate_fn(data)
        except Exception as error:
            collated = type(error)  # it may need several items
        return _joined("", [state, State({"": collated})], iter(("", " after collate_fn")))


def _received(answer: Any, question: Question) -> State:
    if question.items or not question.repaired:
        return answer  # type: ignore[no-any-return]
    if isinstance(answer, str):
        raise _UnsendableError(answer)
    try:
        batch = ForkingPickler.loads(answer)
    except Exception as error:
        raise _UnsendableError(explanation(error)) from None
    return State({"": batch}, question.unsent)


def _joined(noun: str, states: list[State], numbers: Iterator[object]) -> State:
    """One state whose roots are those of the given ones."""
    whole = State({})
    for state, number in zip(states, numbers, strict=False):
        shift = len(whole.parts)
        for part in state.parts:
            part.below = {suffix: (at + shift, weight) for suffix, (at, weight) in part.below.items()}
        whole.parts += state.parts
        whole.parts[0].below |= {f"{noun} {number}{rest}".lstrip(): at for rest, at in state.parts[0].below.items()}
    return whole
