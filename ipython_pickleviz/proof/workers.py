"""Start real workers for a comparison. They write nothing, print nothing, and leave this process as it was."""

from __future__ import annotations

import itertools
import logging
import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import process, reduction
from pathlib import Path
from typing import Any

from ipython_pickleviz.proof.sides import Failure, Terms
from ipython_pickleviz.proof.throwaway import guarded
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.guards.limits import Clock, TimeUp
from ipython_pickleviz.trial.guards.onethread import replaced
from ipython_pickleviz.trial.runners.inprocess import alarm

_guards: dict[int, ExitStack] = {}
"""By process id. They stay until the worker ends."""


class WorkerDiedError(Exception):
    """A worker has ended while it loaded its objects."""


@dataclass(frozen=True)
class Workplace:
    """The one folder to which the workers of a comparison may write."""

    folder: str
    is_confined: bool

    def enter(self) -> None:
        """Called in a worker, before anything of the user's."""
        if os.getpid() in _guards:
            return
        _guards[os.getpid()] = guards = ExitStack()
        sys.stdout = sys.stderr = null = guards.enter_context(open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
        for descriptor in (1, 2):
            os.dup2(null.fileno(), descriptor)
        sys.excepthook = lambda _kind, error, _traceback: self.note(Failure.of(error, "unsent"))
        sys.dont_write_bytecode, tempfile.tempdir = True, self.folder
        logging.disable()
        guard.inherit(confined=self.is_confined)
        guards.enter_context(guarded(self.folder))

    def note(self, failure: Failure) -> None:
        Path(self.folder, f"{os.getpid()}.part").write_bytes(pickle.dumps(failure))
        os.replace(Path(self.folder, f"{os.getpid()}.part"), Path(self.folder, f"{os.getpid()}.failure"))

    def failure(self) -> Failure | None:
        """What has kept a worker from loading its objects, if anything."""
        file = next(Path(self.folder).glob("*.failure"), None)
        return None if file is None else pickle.loads(file.read_bytes())

    def start(self, worker: Any, start: Callable[[], None], seconds: float) -> None:
        """Python would wait for ever to send the rest to a worker that has died halfway through its objects."""

        def watch() -> None:
            while not started.wait(0.1):
                if self.failure() is not None:
                    return clock.allow(0)
            return None

        worker._name = name = _Name(worker._name)
        name.place, clock, started = self, Clock(seconds), threading.Event()
        try:
            with alarm(clock):
                clock.allow(seconds)
                threading.Thread(target=watch, daemon=True).start()
                try:
                    start()
                finally:
                    started.set()
                    clock.set_alarm(float("inf"))
        except TimeUp:
            raise WorkerDiedError("it did not take its objects") from None


class _Name(str):
    """A worker's name is the first thing that it loads, even before it runs the script again."""

    __slots__ = ("place",)
    place: Workplace

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (str(self), self.place)


def _arrive(name: str, place: Workplace) -> str:
    place.enter()
    return name


@contextmanager
def workplace(terms: Terms) -> Iterator[Workplace]:
    with tempfile.TemporaryDirectory(prefix="picklecheck-", ignore_cleanup_errors=True) as folder, ExitStack() as stack:
        if not terms.in_copy:
            stack.enter_context(_uncounted_processes())
            stack.enter_context(_copies_of_tensors())
        yield Workplace(folder, guard.confined())


@contextmanager
def _uncounted_processes() -> Iterator[None]:
    """Starting one fixes the default start method, and takes a number that a program may use to choose a GPU."""
    default: Any = multiprocessing.context._default_context
    with (
        replaced(vars(default), "_actual_context", default._actual_context),
        replaced(vars(process), "_process_counter", itertools.count(1)),
    ):
        yield


@contextmanager
def _copies_of_tensors() -> Iterator[None]:
    """Sending a tensor moves it to shared memory, where a worker's writes would reach this process."""
    torch, reducers = sys.modules.get("torch"), reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    if torch is None or torch.UntypedStorage not in reducers:
        yield
        return
    real, thread = reducers[torch.UntypedStorage], threading.get_ident()
    copies: dict[int, tuple[object, object]] = {}
    pid = os.getpid()

    def reduce_copy(storage: Any) -> Any:
        if (threading.get_ident(), os.getpid()) != (thread, pid):
            return real(storage)
        if storage._cdata not in copies:
            copies[storage._cdata] = storage, storage.clone()
        return real(copies[storage._cdata][1])

    with replaced(reducers, torch.UntypedStorage, reduce_copy):
        yield


def process_names() -> tuple[str, ...]:
    """What a result may hold to say where it was made."""
    return str(os.getpid()), str(multiprocessing.current_process().name)


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a DataLoader's worker. The last digits of a sum depend on the number of threads."""
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    if torch is None or threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
