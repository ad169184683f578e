"""Load the dump as a worker would. If that fails, load it again step by step, to find each object at fault."""

from __future__ import annotations

import io
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import compress, repeat
from operator import is_
from typing import Any, NamedTuple

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.arguments import Worker
from ipython_pickleviz.trial.guards import guard, onethread
from ipython_pickleviz.trial.guards.limits import TimeUp
from ipython_pickleviz.trial.job import Visit, is_out_of_memory
from ipython_pickleviz.trial.loading import names
from ipython_pickleviz.trial.loading.stepwise import CarefulLoader, Step
from ipython_pickleviz.trial.usage import gauged, traced

_FILLING = ("__setstate__", "__setattr__", "__getattr__", "__setitem__", "__hash__", "__eq__", "append", "extend")


class _Stop(NamedTuple):
    """Where the real unpickler raised."""

    error: str
    number: int | None
    """The place in the memo of the object that it was making or filling."""


def rehearse(visit: Visit, worker: Worker) -> list[object]:
    """Add the failures of a load. Returns what was loaded, for the caller to drop when that is harmless."""
    data = b"".join(visit.sink.chunks or ())
    visit.sink.chunks = None
    with _as_worker(visit, worker), visit.loading():
        stop = None if ("load", 0) in visit.fatal_hooks else _gauged_load(data, visit)
        if isinstance(stop, _Stop) and visit.lent:  # it may only have tried to write to one
            visit.lends = False
            stop = _gauged_load(data, visit)
        if isinstance(stop, _Stop) and worker.initializer:
            if reason := _initialize(visit, *worker.initializer):
                visit.skip(visit.payload, f"loading it may need the pool's initializer, and {reason}")
                return []
            stop = _load(data, visit)
        if isinstance(stop, list):
            return stop
        visit.clock.begin("slow load")
        known = len(visit.failures) + len(visit.gaps)
        with visit.clock.paused(visit.clock.seconds):  # copying a large memo cannot be interrupted
            loader = _Rehearser(data, visit)
        try:
            loaded = loader.load()
        except TimeUp:
            if stop and stop.number is not None and known == len(visit.failures) + len(visit.gaps):
                suspect = loader.originals.get(stop.number, ())
                blamed = visit.payload[0] if reflect.is_scalar(suspect) or reflect.is_container(suspect) else suspect
                offset = visit.sink.size * stop.number // (len(loader.originals) + 1)
                visit.fail(blamed, "raised", stop.error, stage="load", offset=offset)
            raise
        if stop and known == len(visit.failures) + len(visit.gaps):
            visit.skip(visit.payload, f"loading it failed once and then worked ({stop.error})", limit=True)
        return [loaded, loader]


def _initialize(visit: Visit, function: Callable[..., object], arguments: Any) -> str:
    """Run it as the worker has. Returns why that was not done."""
    if not visit.isolated:
        return "a check does not run that in your process"
    try:
        function(*arguments)
    except Exception as error:
        return guard.refusal(error) or f"that raised {reflect.error_text(error)}"
    return ""


def _gauged_load(data: bytes, visit: Visit) -> list[object] | _Stop | None:
    if not visit.measures:
        return _load(data, visit)

    def load() -> list[object] | _Stop | None:
        """A worker drops its unpickler, and with it the bytes that a buffer was made from."""
        result = _load(data, visit)
        return result[:1] if isinstance(result, list) else result

    loaded, usage = gauged(load, forked=visit.isolated)
    if not isinstance(loaded, list):
        return loaded
    if usage.grown is None and visit.job.figures != "all if it pickles":  # worth a second load only to the magic
        visit.copied_bytes = 0
        again, grown = traced(load)
        loaded.append(again)
        usage = usage._replace(grown=grown if isinstance(again, list) else None)
    visit.usage["load"] = usage
    return loaded


def _load(data: bytes, visit: Visit) -> list[object] | _Stop | None:
    """With the real unpickler. ``None`` if that ran out of time."""
    visit.clock.begin("load")
    unpickler = visit.job.engine.unpickler(io.BytesIO(data))
    with visit.clock.share(2 / 3):  # a hook that hangs must be met again, in the load that can name it
        try:
            return [unpickler.load(), unpickler]
        except TimeUp:
            return None
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not visit.isolated:
                raise
            with visit.clock.paused(visit.clock.seconds):
                ours = guard.refusal(error) or is_out_of_memory(error)
                return _Stop(reflect.error_text(error), None if ours else _number(unpickler, error))


def _number(unpickler: Any, error: BaseException) -> int:
    """Of the object whose method raised; else of the next one, which was being made."""
    copies = unpickler.memo.copy()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in _FILLING and frame.f_code.co_argcount:
            filled = frame.f_locals.get(frame.f_code.co_varnames[0])
            return int(next(compress(copies, map(is_, copies.values(), repeat(filled))), len(copies)))
    return len(copies)


def _as_worker(visit: Visit, worker: Worker) -> AbstractContextManager[None]:
    """Give the load the worker's ``__main__``, but for the names whose absence is known already."""
    reported = {id(failure.obj) for failure in visit.failures}
    kept = names.main_names(worker) | {name.partition(".")[0] for obj, _, name in visit.named if id(obj) in reported}
    real = reflect.instance_dict(sys.modules["__main__"])
    return new_interpreter({name: value for name, value in real.copy().items() if name in kept})


@contextmanager
def new_interpreter(namespace: dict[str, object]) -> Iterator[None]:
    """Load as in a process whose ``__main__`` has these globals, and to which no class has been sent."""
    with ExitStack() as stack:
        here = stack.enter_context(onethread.Here())
        main = onethread.main_module(sys.modules["__main__"], namespace, here)
        stack.enter_context(onethread.replaced(sys.modules, "__main__", main))
        # This keeps proxies from calling their manager.
        stack.enter_context(onethread.replaced(vars(multiprocessing.current_process()), "_inheriting", here))
        # cloudpickle loads a class that it has sent by overwriting the original's attributes. Packages copy it.
        for module in [sys.modules[name] for name in list(sys.modules) if name.endswith("cloudpickle.cloudpickle")]:
            stack.enter_context(onethread.replaced(vars(module), "_DYNAMIC_CLASS_TRACKER_BY_ID", {}))
        yield


class _ForbiddenError(Exception):
    """An earlier attempt has learned that this step must not run."""


class _Rehearser(CarefulLoader):
    """Blames the user's own objects, which the pickler's memo holds under the numbers of their copies."""

    def __init__(self, data: bytes, visit: Visit) -> None:
        super().__init__(data)
        self.visit, self.steps, self.indexed = visit, 0, 0
        self.find_class = visit.job.engine.unpickler(io.BytesIO()).find_class
        self.originals = dict(visit.pickler.memo.copy().values())
        self.indices: dict[int, int] = {}

    def attempt(self, opcode: Callable[[Any], None]) -> None:
        self.steps += 1
        if ("slow load", self.steps) in self.visit.fatal_hooks:
            raise _ForbiddenError
        self.visit.clock.enter(self.steps)
        guard.forget()
        opcode(self)
        self.visit.clock.leave()

    def failed(self, step: Step, rebuilt: object, error: BaseException) -> None:
        if isinstance(error, TimeUp) and not self.visit.clock.hook_is_slow:
            raise error
        for index in range(self.indexed, len(self.memo)):
            self.indices[id(self.memo[index])] = index
        self.indexed = len(self.memo)
        # A new object would have been memoized by the very next opcode.
        number = len(self.memo) if step.makes else self.indices.get(id(rebuilt), -1)
        original = self.originals.get(number, self.visit.payload[0])
        if isinstance(error, _ForbiddenError):
            self.visit.condemn(original, *self.visit.fatal_hooks["slow load", self.steps], "load")
        elif isinstance(error, TimeUp) or not self.spoilt([rebuilt, *step.given]):
            self.visit.raised(original, error, stage="load", offset=self.file.tell())
