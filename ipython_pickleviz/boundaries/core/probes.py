"""For each kind of call, what to compare after a repair. These run in a throwaway copy and its workers."""

from __future__ import annotations

import multiprocessing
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

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.throwaway import explanation, guarded
from ipython_pickleviz.proof.view import ITEMS, Question, View, arrived, ask_process, seed
from ipython_pickleviz.trial.guards import guard

_MAP_OPTIONS = ("with_indices", "with_rank", "input_columns", "batched", "batch_size", "remove_columns", "fn_kwargs")


def _started_by(method: str, view: View) -> View:
    view.worker = f"a worker started by {method}"
    return view


def process(method: str, roots: Mapping[str, object], question: Question) -> View:
    """Objects that go with a process as it starts."""
    if not question.repaired:
        return arrived(roots, question)
    return _started_by(method, ask_process(multiprocessing.get_context(method), arrived, question, at_start=roots))


def task(method: str, roots: Mapping[str, object], question: Question, initializer: object = None) -> View:
    """A pool's task, which its worker is sent once it runs."""
    if not question.repaired:
        return arrived(roots, question)
    context: Any = sys.modules["joblib.externals.loky.backend"] if method == "loky" else multiprocessing
    pickler = sys.modules["joblib.externals.loky.backend.reduction"] if method == "loky" else ForkingPickler
    how = {"at_start": initializer, "message": roots, "pickler": pickler}
    return _started_by(method, ask_process(context.get_context(method), arrived, question, **how))


def rows(method: str | None, label: str, given: Mapping[str, Any], question: Question) -> View:
    """The first rows of a call of ``datasets``. With a start ``method``, a worker makes them."""
    call = {
        name: given[name]
        for name in ("generator", "gen_kwargs", "function", "transform", *_MAP_OPTIONS)
        if name in given
    }
    call["method"] = label.rpartition(".")[2]
    if (dataset := given.get("self")) is not None:
        size = max(ITEMS, given.get("batch_size", 1000) or len(dataset)) if given.get("batched") else ITEMS
        call["self"] = dataset.select(range(min(size, len(dataset))), keep_in_memory=True, new_fingerprint="first")
    if not question.repaired or method is None:
        view = _rows(call, question)
        view.worker = "the repaired code"
        return view
    multiprocess = sys.modules["multiprocess"]
    how = {"message": call, "pickler": sys.modules["multiprocess.reduction"].ForkingPickler}
    return _started_by(method, ask_process(multiprocess.get_context(method), _rows, question, **how))


def _rows(call: dict[str, Any], question: Question) -> View:
    def make() -> Any:
        name, dataset = call.pop("method"), call.pop("self", None)
        if name == "from_generator":
            generator = call["generator"]
            return generator(**call.get("gen_kwargs") or {}) if callable(generator) else generator
        if name in ("map", "filter"):
            return getattr(dataset, name)(**call, keep_in_memory=True, new_fingerprint="rows")
        return dataset.with_transform(call["transform"]) if "transform" in call else dataset

    view = View(noun="row")
    seed()
    view.take(make, "row", question.unsent)
    return view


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
    return _started_by(method, view)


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
