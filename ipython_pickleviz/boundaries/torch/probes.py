"""A loader's state and first batches, to compare after a repair. This runs in a throwaway copy and its worker."""

from __future__ import annotations

import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from ipython_pickleviz.boundaries.core.probes import process, started_by
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.throwaway import explanation, guarded
from ipython_pickleviz.proof.view import ITEMS, Question, View, seed
from ipython_pickleviz.trial.guards import guard


def obj(method: str, name: str, value: object, question: Question) -> View:
    """An object that was named. One that gives items is put into a loader."""
    cls, torch = type(value), sys.modules.get("torch")
    streams = "torch.utils.data.dataset.IterableDataset" in reflect.lineage(cls)
    indexed = all(reflect.class_attribute(cls, each) for each in ("__getitem__", "__len__")) and not isinstance(
        value, Mapping
    )
    if torch is None or not (streams or indexed):
        return process(method, {name: value}, question)
    return loader(method, torch.utils.data.DataLoader(value, batch_size=None), question)


def loader(method: str, original: Any, question: Question) -> View:
    """A loader of our own, with one worker. Before the repair that is forked, and so is a copy of the parent."""
    torch = sys.modules["torch"]
    seed()
    options: dict[str, Any] = {"batch_size": original.batch_size, "drop_last": original.drop_last}
    if not isinstance(original.dataset, torch.utils.data.IterableDataset):
        if original.batch_sampler is None:
            options = {"batch_size": None, "sampler": list(islice(original.sampler, ITEMS))}
        else:
            options = {"batch_sampler": list(islice(original.batch_sampler, ITEMS))}
    method = method if question.repaired else "fork"
    report = str(Path(tempfile.mkdtemp(), "state"))
    worker = _Worker(original.collate_fn, original.worker_init_fn, question, report, guard.confined())
    view = View(noun="item" if original.batch_sampler is None else "batch")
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
    try:
        states = [_received(answer, question) for answer in islice(ours, ITEMS)]  # while their worker lives
        view.count, view.items = len(states), _joined(view.noun, states)
    except _UnsendableError as error:
        view.unsendable = str(error)
    except Exception as error:
        if Path(report).exists() and "exited unexpectedly" not in str(error):
            view.fail(error)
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
            Path(self.report).write_bytes(pickle.dumps(State(roots, self.question.unsent, read_on=False)))
        seed()

    def __call__(self, data: object) -> object:
        batch = self.collate_fn(data)
        if not self.question.repaired:
            return State({"": batch}, self.question.unsent)
        try:
            return bytes(ForkingPickler.dumps(batch))
        except Exception as error:
            return explanation(error)


def _received(answer: Any, question: Question) -> State:
    if not question.repaired:
        return answer  # type: ignore[no-any-return]
    if isinstance(answer, str):
        raise _UnsendableError(answer)
    try:
        batch = ForkingPickler.loads(answer)
    except Exception as error:
        raise _UnsendableError(explanation(error)) from None
    return State({"": batch}, question.unsent)


def _joined(noun: str, states: list[State]) -> State:
    """One state whose roots are those of the given ones."""
    whole = State({})
    for number, state in enumerate(states):
        shift = len(whole.parts)
        for part in state.parts:
            part.below = {suffix: (at + shift, weight) for suffix, (at, weight) in part.below.items()}
        whole.parts += state.parts
        whole.parts[0].below[f"{noun} {number}"] = state.parts[0].below[""]
    return whole
