"""Load the dump as a worker would. If that fails, load it again step by step, to find each object at fault."""

from __future__ import annotations

import io
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ipython_pickleviz.trial import names, onethread, reflect
from ipython_pickleviz.trial.careful import CarefulLoader, Step
from ipython_pickleviz.trial.job import Worker
from ipython_pickleviz.trial.limits import InexactError, TimeUp
from ipython_pickleviz.trial.visit import Visit


def rehearse(visit: Visit, worker: Worker) -> list[object]:
    """Add the failures of a load. Returns what was loaded, for the caller to drop when that is harmless."""
    data = b"".join(visit.sink.chunks or ())
    visit.sink.chunks = None
    with _as_worker(visit, worker), visit.loading():
        first_error = ""
        if ("load", 0) not in visit.verdicts:
            visit.clock.begin("load")
            with visit.clock.share(2 / 3):  # a hook that hangs must be met again, in the load that can name it
                try:
                    return [visit.job.engine.unpickler(io.BytesIO(data)).load()]
                except BaseException as error:
                    if isinstance(error, KeyboardInterrupt) and not visit.isolated:
                        raise
                    first_error = "" if isinstance(error, TimeUp) else reflect.error_text(error)
        if first_error and visit.estimated:
            raise InexactError
        visit.clock.begin("slow load")
        known = len(visit.failures) + len(visit.gaps)
        loader = _Rehearser(data, visit)
        loaded = loader.load()
        if first_error and known == len(visit.failures) + len(visit.gaps):
            visit.skip(visit.payload, f"loading it failed once and then worked ({first_error})", limit=True)
        return [loaded, loader]


@contextmanager
def _as_worker(visit: Visit, worker: Worker) -> Iterator[None]:
    """Give the load the worker's ``__main__``, but for the names whose absence is known already."""
    real = sys.modules["__main__"]
    reported = {id(failure.obj) for failure in visit.failures}
    kept = names.main_names(worker) | {name.partition(".")[0] for obj, _, name in visit.named if id(obj) in reported}
    namespace = {name: value for name, value in reflect.instance_dict(real).items() if name in kept}
    with (
        onethread.Here() as here,
        onethread.replaced(sys.modules, "__main__", onethread.main_module(real, namespace, here)),
        # This keeps proxies from calling their manager.
        onethread.replaced(vars(multiprocessing.current_process()), "_inheriting", here),
    ):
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
        if ("slow load", self.steps) in self.visit.verdicts:
            raise _ForbiddenError
        self.visit.clock.enter(self.steps)
        opcode(self)
        self.visit.clock.leave()

    def failed(self, step: Step, rebuilt: object, error: BaseException) -> None:
        for index in range(self.indexed, len(self.memo)):
            self.indices[id(self.memo[index])] = index
        self.indexed = len(self.memo)
        # A new object would have been memoized by the very next opcode.
        number = len(self.memo) if step.makes else self.indices.get(id(rebuilt), -1)
        original = self.originals.get(number, self.visit.payload[0])
        if isinstance(error, _ForbiddenError):
            self.visit.condemn(original, *self.visit.verdicts["slow load", self.steps], "load")
        elif isinstance(error, TimeUp) or not self.spoilt([rebuilt, *step.given]):
            self.visit.raised(original, error, stage="load")
