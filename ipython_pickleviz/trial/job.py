"""What a boundary asks of a trial, and the record of one dump: what the pickler visited, and what failed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, Protocol

from ipython_pickleviz.objects import reflect, resizing
from ipython_pickleviz.report.facts import Cause, Watched
from ipython_pickleviz.report.model import Stage
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.guards.limits import Clock, Phase, TimeUp
from ipython_pickleviz.trial.record import Failure, Gap, Sink
from ipython_pickleviz.trial.usage import Usage

Reducer = Callable[[Any], Any]
Figures = Literal["outline", "costs", "all if it pickles", "all"]
"""In an outline the longest container is not divided, and what workers cost is not measured."""


class Engine(Protocol):
    """Drives one real pickler."""

    def dump(self, payload: object, visit: Visit) -> None:
        """Serialize ``payload``, carrying on past every failure, and record in ``visit`` what happened."""

    def unpickler(self, file: Any) -> Any:
        """The unpickler that a worker would use."""


class Adapter:
    """What a library knows that a pickler does not. Each method has a default that does nothing."""

    environment: Mapping[str, str] = {}
    """Variables to set while the trial forks."""

    def after_fork(self) -> None:
        """Make the library safe to use in the trial's child process."""

    def active(self, visit: Visit) -> AbstractContextManager[object]:
        """A context for the dump."""
        return nullcontext()

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        """A harmless reducer for a type. It may return ``NotImplemented`` to leave an object to the real one."""
        return None

    def forwarded(self, cls: type) -> tuple[str, ...]:
        """Attributes of ``cls`` that hold dicts whose entries read as attributes of the object itself."""
        return ()

    def inspect(self, visit: Visit) -> None:
        """Add the failures that can be predicted from a finished dump."""

    def watching(self) -> bool:
        """Whether ``again`` has something to look at."""
        return False

    def again(self) -> bool:
        """Once the dump and its temporaries are gone: whether a second one would find more."""
        return False


@dataclass(frozen=True)
class Job:
    """One trial."""

    label: str
    arguments: Sequence[Argument]
    engine: Engine
    stage: Stage = "dump"
    worker: Worker | None = None
    """``None`` where nobody loads the dump."""
    rehearse: bool = False
    adapters: Sequence[Adapter] = ()
    namespace: Mapping[str, object] = field(default_factory=dict)
    """The user's globals, to name the variables that hold an object."""
    costs: bool = False
    """Whether to look for payloads that are costly to hand to workers."""
    figures: Figures = "outline"
    timeout: float = 30
    asked: bool = False
    """True if the user has named the target."""
    script: str = ""
    """The script that a worker runs again, if its guard lets a check do that too."""
    budget: float | None = None
    """For a prediction that nobody asked for, the seconds after which the dump is given up."""
    fetch: Callable[[], Sequence[Argument]] | None = None
    """Runs user code inside the trial, to make the arguments that take the place of the given ones."""


FatalHooks = Mapping[tuple[Phase, int], tuple[Cause, str]]
"""What an earlier attempt learned about numbered hooks, which must not run again."""


PLACEHOLDER = (tuple, ())
"""The reduce value that takes a failing object's place."""


_loading = threading.local()


class Visit:
    """Filled by an engine. Every ``id`` in it stays valid, since the pickler's memo or ``parts`` holds the object."""

    def __init__(self, job: Job, clock: Clock, fatal_hooks: FatalHooks, *, isolated: bool) -> None:
        self.job, self.clock, self.isolated = job, clock, isolated
        self.fatal_hooks = dict(fatal_hooks)
        self.payload = tuple(argument.value for argument in job.arguments)
        self.reset()

    def reset(self) -> None:
        """Forget a dump that must start again."""
        self.sink = Sink(keep=self.job.rehearse)
        self.pickler: Any = None
        self.parts: dict[int, Sequence[Any]] = {}
        """What the pickler went on to from each object. An exact builtin container may stand for itself."""
        self.bare: set[int] = set()
        """Classes whose instances are no more than their ``__dict__``. Those get their ``parts`` when asked for."""
        self.objects: list[Any] = []
        """Each visited object that is neither a builtin scalar nor an exact builtin container."""
        self.named: list[tuple[Any, str, str]] = []
        """Each object that travels by name, with that module and name."""
        self.failures: list[Failure] = []
        self.gaps: list[Gap] = []
        self.bulk: dict[int, int] = {}
        """The bytes of each array or storage that was sized and not copied."""
        self.shared_bytes = 0
        """How many of those would be shared with the workers, not copied for each."""
        self.copied_bytes = 0
        """How many of those a rehearsed load has been given a copy of."""
        self.usage: dict[str, Usage] = {}
        self.stand_ins: list[Callable[[], object]] = []
        self.lent = False
        """True once a load has been given one of the user's own arrays, to read only."""
        self.lends = True
        self.risk = ""
        self.descriptors = 0
        self.digests: dict[str, str] = {}
        self.provided: set[str] = set()
        """The names that the dump gives to the worker's ``__main__``."""
        self.watched: tuple[Watched, ...] = ()
        self.hooks = 0
        self.complete = True
        self.cut_short = False
        """True if its budget ended the dump."""

    def aside(self) -> Visit:
        """A record for another dump within this trial, which nobody will load."""
        return Visit(replace(self.job, rehearse=False), self.clock, {}, isolated=self.isolated)

    @property
    def measures(self) -> bool:
        """Whether the user waits to hear what a worker costs."""
        job = self.job
        return job.figures != "outline" and job.costs and job.worker is not None and job.worker.fresh

    @property
    def size(self) -> int:
        return self.sink.size + sum(self.bulk.values())

    def view(self, obj: Any) -> Any:
        """A builtin container of what the pickler went on to from ``obj``."""
        if id(type(obj)) in self.bare:
            self.unfold([obj])
        if (found := self.parts.get(id(obj))) is not None:
            return found
        return obj if reflect.is_container(obj) else ()

    def unfold(self, objects: Sequence[Any]) -> None:
        """Fill in the parts of those objects that are of a bare class."""
        if not self.bare:
            return
        for obj in compress(objects, map(self.bare.__contains__, map(id, map(type, objects)))):
            if id(obj) not in self.parts:
                self.parts[id(obj)] = object.__reduce_ex__(obj, 2)

    def classes(self) -> dict[int, type]:
        """Of the visited objects, by identity."""
        return dict(zip(map(id, map(type, self.objects)), map(type, self.objects), strict=True))

    def instances(self, *names: str) -> Iterator[Any]:
        """The visited objects of the classes with these qualified names."""
        wanted = {key for key, cls in self.classes().items() if not set(names).isdisjoint(reflect.lineage(cls))}
        return (obj for obj in self.objects if id(type(obj)) in wanted) if wanted else iter(())

    def fail(self, obj: object, cause: Cause, error: str = "", *, stage: Stage | None = None, **fields: Any) -> None:
        """Record a culprit, with any further fields of its `Failure`. The stage is the dump's own unless given."""
        if stage is None:
            self.sink.chunks, self.complete = None, False
            fields.setdefault("offset", self.sink.size)
        failure = Failure(obj, stage or self.job.stage, cause, error, **fields)
        if stage == "load" and self.job.stage == "return":
            failure.stage, failure.details = "return", replace(failure.details, loading=True)
        self.failures.append(failure)

    def skip(self, obj: object, reason: str, *, limit: bool = False) -> None:
        """Record what could not be judged."""
        self.gaps.append(Gap(obj, reason, limit))

    def raised(self, obj: object, error: BaseException, *, stage: Stage | None = None, **details: Any) -> None:
        """Record what a hook raised. Raises again where the whole trial must end."""
        if isinstance(error, TimeUp):
            if self.clock.hook_is_slow:
                self.fail(obj, "over-limit", timeout_message(self.clock), stage=stage, certain=False)
                self.clock.leave()
            raise error
        if isinstance(error, KeyboardInterrupt) and not self.isolated:
            raise error
        if refusal := guard.refusal(error):
            self.skip(obj, refusal)
            self.sink.chunks = None
        elif stage is None and not self.isolated and resizing.is_change_under_the_pickler(error):
            self.skip(obj, resizing.BY_A_THREAD_OR_HOOK, limit=True)
            self.sink.chunks = None
        elif is_out_of_memory(error):
            self.skip(obj, "its own code reached the check's memory limit", limit=True)
            self.sink.chunks = None
        else:
            self.fail(obj, "raised", reflect.error_text(error), stage=stage, **details)

    def enter_hook(self, obj: object) -> bool:
        """Announce a call into an object's own code. False if an earlier attempt forbids it."""
        self.hooks += 1
        guard.forget()
        if self.fatal_hooks and (verdict := self.fatal_hooks.get(("dump", self.hooks))):
            self.condemn(obj, *verdict)
            return False
        self.clock.enter(self.hooks)
        return True

    def condemn(self, obj: object, cause: Cause, error: str, stage: Stage | None = None) -> None:
        """Record an earlier attempt's verdict. A hook that ran out of time may only be slow."""
        self.fail(obj, cause, error, stage=stage, certain=cause != "over-limit")
        if cause == "over-limit":
            self.skip(obj, f"its own pickling code reached the time limit of {self.clock.seconds:g} s", limit=True)

    def adapted(self, cls: type) -> Reducer | None:
        """The adapters' reducer for a type, if any."""
        adapters: Sequence[Adapter] = self.job.adapters
        return next(filter(None, (adapter.reducer(cls, self) for adapter in adapters)), None)

    def stand_in(self, obj: object, size: int, rebuild: Callable[[], object], *extra: object) -> tuple[Any, ...]:
        """A reduce value for bulk data that is sized, not copied. ``extra`` is pickled beside it."""
        self.bulk[id(obj)] = size
        self.stand_ins.append(rebuild)
        return restore, (len(self.stand_ins) - 1, *extra)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Let ``restore`` find this dump's bulk data."""
        _loading.stand_ins = self.stand_ins
        try:
            yield
        finally:
            del _loading.stand_ins


def restore(index: int, *_extra: object) -> object:
    """Give a rehearsed load the bulk data that the dump left out."""
    return _loading.stand_ins[index]()


def with_iterators(recorded: Sequence[Any]) -> tuple[Any, ...]:
    """Rebuild a reduce value whose list items and dict items were recorded as lists."""
    return tuple(iter(part) if at in (3, 4) and part is not None else part for at, part in enumerate(recorded))


def is_out_of_memory(error: BaseException) -> bool:
    """The real call has no such limit. torch and C++ say it in words."""
    text = reflect.error_text(error)
    return isinstance(error, MemoryError) or "allocate memory" in text or "bad_alloc" in text


def timeout_message(clock: Clock) -> str:
    return f"it had not returned at the time limit of {clock.seconds:g} s"
