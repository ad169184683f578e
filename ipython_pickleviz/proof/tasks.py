"""A call that hands a function and its arguments to other processes: a pool's tasks, a process, the rows of a map."""

from __future__ import annotations

import pickle
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof import causes, hazards
from ipython_pickleviz.proof.put_back import putting_back
from ipython_pickleviz.proof.reference import WITHOUT_FORK, refuse_to_run_hooks_twice, run_here, why_not_run
from ipython_pickleviz.proof.sides import Call, Failure, Side, Terms
from ipython_pickleviz.proof.task_worker import (
    FIRST_TASKS,
    Done,
    Orders,
    PoolTask,
    Reading,
    remembered_calls,
    results_of,
    serve,
    state_of,
    values_of,
)
from ipython_pickleviz.proof.workers import Workplace, process_names, workplace
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.recording.items import is_array
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.recording.usage import fetch_code

FORKING_PICKLER = "multiprocessing.reduction:ForkingPickler"
_LATER_TASKS = 4
_ENOUGH_TASKS, _ENOUGH_SECONDS = 3, 1
"""Once so many are done, further ones begin only for so long."""
_LATEST_START_SECONDS, _TASK_SECONDS = 5, 20


@dataclass
class Mapped:
    """The tasks of a map: the first, and some up to the last if its inputs can be indexed."""

    function: Callable[..., Any]
    inputs: Sequence[Any]
    star: bool = False
    """True if the one input holds the arguments of each task."""

    @property
    def can_be_read_again(self) -> bool:
        packages = {reflect.class_module(type(it)).partition(".")[0] for it in self.inputs}
        is_known = packages <= {"builtins", "collections", "numpy", "pandas"}
        return is_known and all(isinstance(it, Sized) and not isinstance(it, Iterator) for it in self.inputs)

    def __iter__(self) -> Iterator[PoolTask]:
        rows = list(enumerate(islice(zip(*self.inputs, strict=False), FIRST_TASKS)))
        if all(type(it) in (list, tuple, range) or is_array(it) for it in self.inputs):
            rest = range(min(map(len, self.inputs)) - 1, FIRST_TASKS - 1, -1)
            later = rest[:: len(rest) // _LATER_TASKS + 1]
            rows[2:2] = [(at, tuple(it[at] for it in self.inputs)) for at in later]  # Early, since time may run out.
        return (PoolTask(self.function, row[0] if self.star else row, position=at) for at, row in rows)


@dataclass
class Tasks(Call):
    sent: Mapping[str, object]
    """The objects, by the names of their arguments."""
    context: Any
    """Starts a worker; ``None`` where the library has none."""
    pickler: str = FORKING_PICKLER
    """The name of what has the ``dumps`` for tasks; empty if the objects go with a process as it starts."""
    tasks: Sequence[PoolTask] | Mapped = ()
    not_run: str = ""
    """Why no task is ever run."""
    initializer: PoolTask | None = None
    gives_rows: bool = False
    """True if the one task reads the rows of a dataset."""
    keeps_shared_memory: bool = False
    workers: int = 2
    """How many the pool has."""

    @property
    def start_method(self) -> str:
        return "" if self.context is None else str(self.context.get_start_method())

    def caveat(self, *, in_copy: bool) -> str:
        if reason := self._never_runs(in_copy=in_copy):
            return reason
        if reason := hazards.side_effect(self._reach(), in_copy=in_copy, is_confined=False):
            return reason
        return "" if in_copy or self.gives_rows else "on this system, only a task that changes nothing is tried"

    def _never_runs(self, *, in_copy: bool) -> str:
        if self.not_run or in_copy or self.gives_rows:
            return self.not_run
        if self.initializer is not None:
            return f"its initializer may change any setting, and {WITHOUT_FORK}"
        if self._uses_up_its_inputs:
            return f"reading its inputs may use them up, and {WITHOUT_FORK}"
        if name := hazards.more_than_computing(self._reach()):
            return f"a task that uses `{name}` may write or change a setting, and {WITHOUT_FORK}"
        return ""

    @property
    def _uses_up_its_inputs(self) -> bool:
        return isinstance(self.tasks, Mapped) and not self.tasks.can_be_read_again

    def _reach(self) -> Reach:
        return Reach(self._roots([] if self._uses_up_its_inputs else list(self.tasks)))

    def _roots(self, tasks: Sequence[PoolTask]) -> dict[str, object]:
        arguments = {f"task {task.position}": tuple(task) for task in tasks[:2]}
        return {**self.sent, "initializer": self.initializer and tuple(self.initializer), **arguments}

    def _begin(self, terms: Terms) -> tuple[Side, list[PoolTask]]:
        side = Side(noun="row" if self.gives_rows else "task", not_run=self._never_runs(in_copy=terms.in_copy))
        tasks = [] if side.not_run else [it for it in self.tasks if not terms.items <= it.position < FIRST_TASKS]
        side.not_run = side.not_run or why_not_run(self._roots(tasks), terms)
        return side, [] if side.not_run else tasks

    def here(self, terms: Terms, workers: Side, stand_in_for: int | None = None) -> Side:
        side, tasks = self._begin(terms)
        script: _Script = workers.script or _Script()
        side.not_run = side.not_run or workers.not_run
        if workers.failure is not None and workers.failure.how == "refused":
            side.not_run = workers.failure.text
        elif not terms.in_copy and workers.altered:
            side.not_run = f"it changes `{workers.altered[0]}`, and {WITHOUT_FORK}"
        with putting_back(self._roots(tasks), terms):
            try:
                if script.is_initialized and self.initializer is not None:
                    self.initializer.run()
            except Exception as error:
                side.not_run = f"its initializer fails here ({Failure.of(error, 'raised').text})"
            if workers.state is not None:
                side.state = state_of(self.sent, remembered_calls(self.sent), terms, script.reading)
        if self.context is None:
            script = _Script([{}] * len(tasks))
        run_here(side, self._roots(tasks), terms, lambda: self._run(side, tasks, script.draws, terms))
        if side.not_run and not (self.not_run or self.gives_rows or self.initializer):
            is_split = self.workers > 1 and isinstance(self.tasks, Mapped)
            side.fault_in_code = side.fault_in_code or causes.fault_of_tasks(Reach(self.sent), is_split=is_split)
        return side

    def _run(self, side: Side, tasks: list[PoolTask], draws: list[randomness.Draws], terms: Terms) -> None:
        with ExitStack() as stack:
            for task, drawn in zip(tasks, draws, strict=False):
                stack.enter_context(putting_back(task.roots, terms))  # A task may change its arguments.
                randomness.seed()
                randomness.set_draws(task.roots, drawn)
                try:
                    values = values_of(task, terms, gives_rows=self.gives_rows)
                except Exception as error:
                    side.failure = Failure.of(error, "raised", "" if self.gives_rows else f"task {task.position}")
                    return
                side.results += results_of(task, side.noun, values, terms, process_names())

    def in_workers(self, terms: Terms) -> Side:
        side, tasks = self._begin(terms)
        if self.context is None:
            side.who = "the repaired code"
            return run_here(side, self._roots(tasks), terms, lambda: self._run(side, tasks, [{}] * len(tasks), terms))
        refuse_to_run_hooks_twice(self._roots(tasks), terms)
        method = self.start_method
        side.who, side.is_new_process = f"a worker started by {method}", method != "fork"
        side.keeps_shared_memory = self.keeps_shared_memory
        side.script = _Script(reading=Reading(terms.in_copy and not tasks, self.initializer is not None and not tasks))
        with putting_back(self._roots(tasks), terms), workplace(terms) as place, ExitStack() as stack:
            try:
                self._in_two_workers(side, tasks, place, terms, stack)
            except Exception as error:
                died = isinstance(error, (EOFError, ConnectionError))
                failure = Failure("unsent", "the worker died") if died else Failure.of(error, "unsent")
                side.failure = place.failure() or failure
                if died and side.state is not None:
                    side.failure = Failure("raised", "no error, but died")
        return side

    def _in_two_workers(
        self, side: Side, tasks: list[PoolTask], place: Workplace, terms: Terms, stack: ExitStack
    ) -> None:
        """A second one takes over after the first task, but only if the tasks leave something behind for the next."""
        answers = self._in_one_worker(side, tasks, place, terms, stack)
        changes = [route for done in answers for route in done.changes]
        if self.gives_rows:
            if route := next(filter(randomness.is_global, changes), None):
                side.remarks.append(f"Your function changes `{name_in(route)}`, of which each worker has its own copy")
            return
        if self.workers > 1 and len(side.results) > 1 and any(map(randomness.is_global, changes)):
            del side.results[1:], side.script.draws[1:]
            side.who = side.who.replace("a worker", "2 workers")
            later = self._in_one_worker(side, tasks[1 : len(answers)], place, terms, stack)
            copied = {it for it, state in answers[0].draws.items() if later and later[0].draws.get(it) == state}
            for draws in side.script.draws[1:]:  # A generator that both workers copy is left to run on here.
                for route in [route for route in draws if route in copied and len(route) > 1]:
                    del draws[route]
        side.results[1:] = [result._replace(worker=1) for result in side.results[1:]]
        side.carried = next(map(name_in, changes), "")
        side.lost_writes = _lost_writes(answers, Reach(self.sent))
        if kept := [*(name for done in answers for name in done.kept_writes), *map(name_in, changes)]:
            side.remarks.append(f"What the tasks change in `{kept[0]}` stays in the workers")
        elif any(done.follows_no_seed for done in answers):
            side.remarks.append("Both had the same random numbers for this; real workers do not follow your seed")
        if not isinstance(self.tasks, Mapped):
            side.remarks.append("Tasks that are submitted later were not compared")

    def _in_one_worker(
        self, side: Side, tasks: list[PoolTask], place: Workplace, terms: Terms, stack: ExitStack
    ) -> list[Done]:
        dumps = pkgutil.resolve_name(self.pickler or FORKING_PICKLER).dumps
        ours, theirs = self.context.Pipe()
        stack.callback(ours.close)
        message = self.sent, remembered_calls(self.sent)
        watches = not terms.in_copy or any(hazards.is_shared_memory(it.obj) for it in Reach(self.sent).found.values())
        orders = Orders(place, terms, self.pickler, bool(tasks), self.gives_rows, watches, side.script.reading)
        worker = self.context.Process(
            target=serve, args=(theirs, orders, self.initializer, None if self.pickler else message)
        )
        with theirs:
            place.start(worker, worker.start, terms.seconds)
        stack.callback(worker.join)
        stack.callback(worker.terminate)
        if self.pickler:
            ours.send_bytes(bytes(dumps(message)))
        arrived: Side = _receive(ours, terms.seconds) or Side(failure=Failure("unsent", "the worker did not answer"))
        side.state, side.failure, side.settings = arrived.state, arrived.failure, arrived.settings
        side.script.is_initialized = bool(tasks) and arrived.failure is None
        deadline, answers = real_time.monotonic() + _LATEST_START_SECONDS, list[Done]()
        for task in tasks:
            if side.failure is not None or (answers and real_time.monotonic() > deadline):
                break
            ours.send_bytes(bytes(dumps(tuple(task))))
            if (done := _receive(ours, terms.seconds if self.gives_rows else _TASK_SECONDS)) is None:
                side.not_run = "" if side.results else f"its first {side.noun} took too long"
                break
            answers.append(done)
            if len(answers) == _ENOUGH_TASKS:
                deadline = min(deadline, real_time.monotonic() + _ENOUGH_SECONDS)
            side.script.draws.append(dict(done.draws))
            side.failure, side.settings = done.failure, done.settings
            if done.altered is not None:
                side.altered = [*(side.altered or ()), *done.altered]
            if done.failure is None:
                values = pickle.loads(done.values)
                side.results += done.rows or results_of(task, side.noun, values, terms, done.process_names)
        return answers


@dataclass
class _Script:
    draws: list[randomness.Draws] = field(default_factory=list)
    """For each task that the worker has run."""
    is_initialized: bool = False
    reading: Reading = field(default_factory=Reading)


def _lost_writes(answers: list[Done], reach: Reach) -> str:
    """Name what the tasks fill for this process: a global that they never read, or all that they leave."""
    filled = [route for route, it in reach.found.items() if causes.can_be_filled(it.obj)]
    never_read = {name_in(route) for route in filled} & fetch_code(reach).collects
    if not all(done.gives_nothing for done in answers):  # A task may return the object that it has filled.
        never_read &= {name_in(route) for route in filled if randomness.is_global(route)}
    for done in answers:
        for name in (*done.kept_writes, *map(name_in, done.changes)):
            if name in never_read or (done.gives_nothing and name in done.kept_writes):
                return name
    return ""


def _receive(pipe: Any, seconds: float) -> Any:
    return pickle.loads(pipe.recv_bytes()) if pipe.poll(seconds) else None
