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
from ipython_pickleviz.trial.usage import measure_allocations, measure_usage

_FILL_HOOKS = ("__setstate__", "__setattr__", "__getattr__", "__setitem__", "__hash__", "__eq__", "append", "extend")


class _LoadFailure(NamedTuple):
    """Where the real unpickler raised."""

    error: str
    number: int | None
    """The memo index of the object that was being made or filled, or ``None`` if the trial's guards are to blame."""


def rehearse(visit: Visit, worker: Worker) -> list[object]:
    """Add the failures of a load. Returns what was loaded, for the caller to drop when that is harmless."""
    data = b"".join(visit.sink.chunks or ())
    visit.sink.chunks = None
    with _as_worker(visit, worker), visit.loading():
        result = None if ("load", 0) in visit.fatal_hooks else _measured_load(data, visit)
        if isinstance(result, _LoadFailure) and visit.has_lent:  # A hook may have written to a read-only array.
            visit.may_lend = False
            result = _measured_load(data, visit)
        if isinstance(result, _LoadFailure) and worker.initializer:
            if reason := _initialize(visit, *worker.initializer):
                visit.skip(visit.payload, f"loading it may need the pool's initializer, and {reason}")
                return []
            result = _load(data, visit)
        if isinstance(result, list):
            return result
        visit.clock.begin("slow load")
        known = len(visit.failures) + len(visit.gaps)
        with visit.clock.paused(visit.clock.seconds):  # Copying a large memo cannot be interrupted.
            loader = _Rehearser(data, visit)
        try:
            loaded = loader.load()
        except TimeUp:
            if result and result.number is not None and known == len(visit.failures) + len(visit.gaps):
                suspect = loader.originals.get(result.number, ())
                blamed = visit.payload[0] if reflect.is_scalar(suspect) or reflect.is_container(suspect) else suspect
                offset = visit.sink.size * result.number // (len(loader.originals) + 1)
                visit.fail(blamed, "raised", result.error, stage="load", offset=offset)
            raise
        if result and known == len(visit.failures) + len(visit.gaps):
            visit.skip(visit.payload, f"loading it failed once and then worked ({result.error})", limit=True)
        return [loaded, loader]


def _initialize(visit: Visit, function: Callable[..., object], arguments: Any) -> str:
    """Call the pool's initializer, as the worker would have. Return the reason if that is not possible."""
    if not visit.isolated:
        return "a check does not run that in your process"
    try:
        function(*arguments)
    except Exception as error:
        return guard.refusal(error) or f"that raised {reflect.error_text(error)}"
    return ""


def _measured_load(data: bytes, visit: Visit) -> list[object] | _LoadFailure | None:
    if not visit.measures_costs:
        return _load(data, visit)

    def load() -> list[object] | _LoadFailure | None:
        """Drop the unpickler, as a worker does, so that the memory held by its memo is not counted."""
        result = _load(data, visit)
        return result[:1] if isinstance(result, list) else result

    loaded, usage = measure_usage(load, forked=visit.isolated)
    if not isinstance(loaded, list):
        return loaded
    if usage.grown is None and visit.job.figures != "all if it pickles":  # Only the magic is worth a second load.
        visit.copied_bytes = 0
        again, grown = measure_allocations(load)
        loaded.append(again)
        usage = usage._replace(grown=grown if isinstance(again, list) else None)
    visit.usage["load"] = usage
    return loaded


def _load(data: bytes, visit: Visit) -> list[object] | _LoadFailure | None:
    """Load with the real unpickler. Return the objects to keep alive, the failure, or ``None`` on a timeout."""
    visit.clock.begin("load")
    unpickler = visit.job.engine.unpickler(io.BytesIO(data))
    with visit.clock.share(2 / 3):  # Keep time for the stepwise load, which can name a hook that hangs.
        try:
            return [unpickler.load(), unpickler]
        except TimeUp:
            return None
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not visit.isolated:
                raise
            with visit.clock.paused(visit.clock.seconds):
                ours = guard.refusal(error) or is_out_of_memory(error)
                return _LoadFailure(reflect.error_text(error), None if ours else _memo_index(unpickler, error))


def _memo_index(unpickler: Any, error: BaseException) -> int:
    """Return the memo index of the object whose method raised, or else of the object that was being made."""
    copies = unpickler.memo.copy()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in _FILL_HOOKS and frame.f_code.co_argcount:
            filled = frame.f_locals.get(frame.f_code.co_varnames[0])
            return int(next(compress(copies, map(is_, copies.values(), repeat(filled))), len(copies)))
    return len(copies)


def _as_worker(visit: Visit, worker: Worker) -> AbstractContextManager[None]:
    """Imitate the worker's ``__main__``, but keep the names already reported missing, so that the load goes on."""
    reported = {id(failure.obj) for failure in visit.failures}
    kept = names.main_names(worker) | {name.partition(".")[0] for obj, _, name in visit.named if id(obj) in reported}
    real = reflect.instance_dict(sys.modules["__main__"])
    return new_interpreter({name: value for name, value in real.copy().items() if name in kept})


@contextmanager
def new_interpreter(namespace: dict[str, object]) -> Iterator[None]:
    """Load as in a process whose ``__main__`` has these globals, and to which no class has been sent."""
    with ExitStack() as stack:
        in_trial = stack.enter_context(onethread.ThreadFlag())
        main = onethread.main_module(sys.modules["__main__"], namespace, in_trial)
        stack.enter_context(onethread.replaced(sys.modules, "__main__", main))
        # This keeps proxies from calling their manager.
        stack.enter_context(onethread.replaced(vars(multiprocessing.current_process()), "_inheriting", in_trial))
        # cloudpickle, and its vendored copies, would load a class by overwriting the original's attributes.
        for module in [sys.modules[name] for name in list(sys.modules) if name.endswith("cloudpickle.cloudpickle")]:
            stack.enter_context(onethread.replaced(vars(module), "_DYNAMIC_CLASS_TRACKER_BY_ID", {}))
        yield


class _FatalStepError(Exception):
    """This step crashed or hung an earlier attempt, so it is skipped."""


class _Rehearser(CarefulLoader):
    """Loads step by step, and blames the original of each copy that fails. The two have the same memo index."""

    def __init__(self, data: bytes, visit: Visit) -> None:
        super().__init__(data)
        self.visit, self.steps, self.indexed = visit, 0, 0
        self.find_class = visit.job.engine.unpickler(io.BytesIO()).find_class
        self.originals = dict(visit.pickler.memo.copy().values())
        self.indices: dict[int, int] = {}

    def attempt(self, opcode: Callable[[Any], None]) -> None:
        self.steps += 1
        if ("slow load", self.steps) in self.visit.fatal_hooks:
            raise _FatalStepError
        self.visit.clock.enter(self.steps)
        guard.clear_refusal()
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
        if isinstance(error, _FatalStepError):
            self.visit.blame_fatal_hook(original, *self.visit.fatal_hooks["slow load", self.steps], "load")
        elif isinstance(error, TimeUp) or not self.uses_broken_object([rebuilt, *step.given]):
            self.visit.raised(original, error, stage="load", offset=self.file.tell())
