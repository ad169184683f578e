"""The trial of one message between a DataLoader and a worker, in the process where it failed."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import Any, Protocol

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.core.unloadable import salvaged
from ipython_pickleviz.boundaries.torch.layout import Layout
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Outcome
from ipython_pickleviz.report.model import Stage
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.run import run_trial

DATASET, LOADER = "\ue000", "\ue001"
"""Stand in a path for the user's names, which only the parent knows."""
_SHOWN_INDICES = 8


class Queue(Protocol):
    """A queue of results or, if it has ``results`` of its own, of indices."""

    results: Any
    layout: Layout
    indices: deque[Any]


def examine_unsendable(message: object, watched: Queue) -> Outcome | None:
    """``None`` where the trial finds no culprit, so that the queue's own error is all there is to say."""
    with suppress(Exception):
        stage: Stage = "return" if watched.results is None else "dump"
        outcome = run_trial(jobs.queue_job("worker", _arguments(message, watched), Scope({}), None, stage))
        return outcome if outcome.culprits else None
    return None


def examine_unloadable(data: bytes, watched: Queue) -> Outcome | None:
    return salvaged(data, lambda message: _arguments(message, watched), "return" if watched.results is None else "load")


def _arguments(message: Any, watched: Queue) -> list[Argument]:
    """Take a message apart into what the user would recognise."""
    layout = watched.layout
    if watched.results is not None:
        index = message[1] if type(message) is tuple else message
        index = index[0] if layout.stateful and type(index) is tuple else index
        return [Argument("sampler", index, f"{LOADER}.sampler<{'batch' if layout.batched else 'index'}>", False)]
    number, data = message
    if (initial := reflect.instance_dict(data).get("initial_state")) is not None:
        return _states(initial, "dataset")
    states = []
    if layout.stateful and type(data) is tuple:
        data, _, changes = data
        states = _states(changes, "state") if changes else []
    sent = [entry[1] for entry in list(watched.indices) if type(entry) is tuple and entry[0] == number]
    index = (sent[-1][0] if layout.stateful else sent[-1]) if sent else None
    return [*items(data, index, number, layout), *states]


def _states(sent: Any, name: str) -> list[Argument]:
    """torchdata sends the states of the dataset and of its iterator, at first whole and then as flattened changes."""
    if type(sent) is not dict:
        return [Argument(name, sent, f"{DATASET}.state_dict()", False)]
    of_iterator = (sent.get("fetcher_state") or {}).get("dataset_iter_state")
    states = {f"{DATASET}.state_dict()": sent.get("dataset_state"), f"iter({DATASET}).state_dict()": of_iterator}
    return [Argument(name, _nested(state), path, False) for path, state in states.items() if state is not None]


def _nested(state: Any) -> object:
    if type(state) is not dict or any(type(key) is not tuple for key in state):
        return state
    if () in state:
        return state[()]
    heads = dict.fromkeys(keys[0] for keys in state)
    return {head: _nested({keys[1:]: value for keys, value in state.items() if keys[0] == head}) for head in heads}


def items(data: Any, index: Any, number: object, layout: Layout) -> list[Argument]:
    """Name what a worker made from ``index``, as its answer to the request with this number."""
    if not layout.indexed or index is None:
        return [Argument("dataset", data, f"{DATASET}<{'batch' if layout.batched else 'item'} {number}>", False)]
    if not layout.batched:
        return [Argument("dataset", data, f"{DATASET}[{_literal(index)}]", _literal(index) != "…")]
    index = list(index)
    shown = ", ".join(map(_literal, index[:_SHOWN_INDICES]))
    if len(index) > _SHOWN_INDICES:
        shown += ", …"
    path = f"{LOADER}.collate_fn([{DATASET}[i] for i in [{shown}]])"
    if type(data) is list and len(data) == len(index) <= 1024 and not layout.columns:
        return [
            Argument("dataset", item, f"{DATASET}[{_literal(at)}]", False) for at, item in zip(index, data, strict=True)
        ]
    return [Argument("dataset", data, path, "…" not in shown)]


def _literal(index: object) -> str:
    if type(index) is int or (type(index) is str and len(index) <= 40):
        return repr(index)
    return str(int(index)) if reflect.qualified(type(index)).startswith("numpy.int") else "…"  # type: ignore[call-overload]
