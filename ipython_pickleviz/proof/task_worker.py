"""Run a pool's tasks for a comparison. The worker does this, and this process does the same."""

from __future__ import annotations

import gc
import pickle
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof import causes, hazards
from ipython_pickleviz.proof.contents import Contents
from ipython_pickleviz.proof.put_back import Noted
from ipython_pickleviz.proof.sides import Failure, Result, Side, Terms
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.workers import Workplace, one_thread, process_names
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.recording.items import is_instance_of
from ipython_pickleviz.recording.reach import CACHED_FUNCTION, Reach
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.recording.usage import fetch_code
from ipython_pickleviz.report.observations import Route
from ipython_pickleviz.trial.guards import guard

FIRST_TASKS = 16
_REMEMBERED = 4
_UNKNOWN = object()
"""Stands for a result that could not be computed again."""


class PoolTask(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[object] = ()
    kwargs: Mapping[str, object] | None = None
    position: int = 0
    """Among the tasks of its call."""

    @property
    def roots(self) -> dict[str, object]:
        """All that it can reach. What has no name of its own is named as one of its arguments."""
        return {"args": tuple(self)}

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs or {})


class Reading(NamedTuple):
    """How both sides read their state."""

    read_on: bool = False
    before_init: bool = False


def values_of(task: PoolTask, terms: Terms, *, gives_rows: bool) -> list[object]:
    return list(islice(task.run(), terms.items)) if gives_rows else [task.run()]


def results_of(task: PoolTask, noun: str, values: list[object], terms: Terms, names: Sequence[str]) -> list[Result]:
    states = (State({"": it}, terms.unsent, read_on=terms.in_copy, process_names=names) for it in values)
    is_later = task.position >= FIRST_TASKS
    return [Result(f"{noun} {at}", state, is_later=is_later) for at, state in enumerate(states, task.position)]


def remembered_calls(roots: Mapping[str, object]) -> dict[str, PoolTask]:
    """A few of the calls whose results are in the caches of functions. A worker gets those functions empty."""
    calls = {}
    for route, reached in Reach(roots).found.items():
        function = reached.obj
        if type(function) is not CACHED_FUNCTION or not function.cache_info().currsize:
            continue
        tables = (it for it in gc.get_referents(function) if type(it) is dict and it is not vars(function))
        keys = (key if type(key) is tuple else (key,) for key in next(tables, {}))
        plain = (key for key in keys if all(map(reflect.is_scalar, key)))
        for number, key in enumerate(islice(plain, _REMEMBERED)):
            calls[f"{name_in(route)}{causes.REMEMBERED}{f' #{number + 1}' if number else ''}"] = PoolTask(function, key)
    return calls


def state_of(sent: Mapping[str, object], remembered: Mapping[str, PoolTask], terms: Terms, how: Reading) -> State:
    roots = dict(sent)
    for name, call in () if how.before_init else remembered.items():
        roots[name] = _UNKNOWN
        with suppress(Exception):
            roots[name] = call.run()
    return State(roots, terms.unsent, read_on=how.read_on, before_init=how.before_init)


class Orders(NamedTuple):
    place: Workplace
    terms: Terms
    pickler: str
    runs_tasks: bool
    gives_rows: bool
    watches_contents: bool
    reading: Reading


@dataclass
class Done:
    """The worker's answer to one task."""

    draws: randomness.Draws = field(default_factory=dict)
    values: bytes = b""
    rows: list[Result] = field(default_factory=list)
    failure: Failure | None = None
    altered: list[str] | None = None
    kept_writes: list[str] = field(default_factory=list)
    gives_nothing: bool = False
    changes: list[Route] = field(default_factory=list)
    follows_no_seed: bool = False
    """True if it has drawn from a global generator that it has not seeded itself."""
    settings: Mapping[str, str] = field(default_factory=causes.settings)
    process_names: Sequence[str] = field(default_factory=process_names)


def serve(pipe: Any, orders: Orders, initializer: PoolTask | None, message: Any) -> None:
    orders.place.enter()
    arrived, terms = Side(), orders.terms
    try:
        if orders.runs_tasks and initializer is not None:
            initializer.run()
    except Exception as error:
        arrived.failure = Failure.of(error, "raised")
    try:
        sent, remembered = message or pickle.loads(pipe.recv_bytes())
        arrived.state = state_of(sent, remembered, terms, orders.reading)
    except Exception as error:
        arrived.failure = arrived.failure or Failure.of(error, "unsent")
    arrived.settings = {} if orders.reading.before_init else causes.settings()
    pipe.send_bytes(pickle.dumps(arrived))
    with suppress(EOFError):
        while True:
            pipe.send_bytes(pickle.dumps(_do(pipe.recv_bytes(), orders)))


def _do(data: bytes, orders: Orders) -> Done:
    done = Done()
    try:
        task = PoolTask(*pickle.loads(data))
    except Exception as error:
        return Done(failure=Failure.of(error, "unsent"))
    reach = Reach(task.roots)
    randomness.seed()
    draws = randomness.draws_of(task.roots)
    done.draws = {route: state for route, state in draws.items() if randomness.is_global(route)}
    noted = Noted(reach)
    contents = Contents(reach) if orders.watches_contents or fetch_code(reach).writes else None
    guard.clear_refusal()
    try:
        with one_thread():
            values = values_of(task, orders.terms, gives_rows=orders.gives_rows)
    except Exception as error:
        done.failure = Failure.of(error, "raised", "" if orders.gives_rows else f"task {task.position}")
    if refusal := guard.take_refusal():
        done.failure = Failure("refused", refusal)
    done.settings, done.changes = causes.settings(), noted.changes()
    has_drawn = any(state != draws.get(route, state) for route, state in randomness.draws_of({}).items())
    done.follows_no_seed = has_drawn and reach.mentions.isdisjoint(("seed", "manual_seed"))
    if contents is not None:
        _note_writes(done, contents.altered(), reach)
    if done.failure is not None:
        return done
    done.gives_nothing = not orders.gives_rows and values[0] is None
    try:
        if orders.gives_rows:  # They go to a table, and are not pickled.
            done.rows, values = results_of(task, "row", values, orders.terms, done.process_names), []
        done.values = bytes(pkgutil.resolve_name(orders.pickler).dumps(values))
    except Exception as error:
        done.failure = Failure.of(error, "unsent")
    return done


def _note_writes(done: Done, altered: list[str], reach: Reach) -> None:
    code = fetch_code(reach)
    arrays = [route for route, it in reach.found.items() if is_instance_of(it.obj, "numpy", "ndarray")]
    # A later task may write to an array that this one has left alone.
    done.altered = [*altered, *(name for name in map(name_in, arrays) if name in code.writes)]
    if not any(hazards.is_shared_memory(it.obj) for it in reach.found.values()):
        done.kept_writes = altered
