"""What a boundary asks of a trial, and the record of one dump: what the pickler visited, and what failed."""

from __future__ import annotations

import copyreg
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, Protocol

from ipython_pickleviz.known.types import is_second_open
from ipython_pickleviz.objects import origins, reflect, resizing
from ipython_pickleviz.report.facts import Cause, Watched
from ipython_pickleviz.report.model import Stage
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.guards import guard
from ipython_pickleviz.trial.guards.limits import Clock, Phase, TimeUp
from ipython_pickleviz.trial.record import Failure, Gap, Sink
from ipython_pickleviz.trial.usage import Usage

Reducer = Callable[[Any], Any]
Figures = Literal["outline", "costs", "all if it pickles", "all"]
"""How much to measure. An outline neither breaks the longest container down nor measures what workers cost."""


class Engine(Protocol):
    """Drives one real pickler."""

    def dump(self, payload: object, visit: Visit) -> None:
        """Serialize ``payload``, carrying on past every failure, and record in ``visit`` what happened."""

    def unpickler(self, file: Any) -> Any:
        """The unpickler that a worker would use."""


class Adapter:
    """Teaches a trial how a library treats objects, beyond what its pickler shows. Every method is optional."""

    environment: Mapping[str, str] = {}
    """Variables to set while the trial forks."""

    def after_fork(self) -> None:
        """Make the library safe to use in the trial's child process."""

    def active(self, visit: Visit) -> AbstractContextManager[object]:
        """Return a context manager that is entered while the objects are dumped."""
        return nullcontext()

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        """A harmless reducer for a type. It may return ``NotImplemented`` to leave an object to the real one."""
        return None

    def forwarded(self, cls: type) -> tuple[str, ...]:
        """Attributes of ``cls`` that hold dicts whose entries read as attributes of the object itself."""
        return ()

    def inspect(self, visit: Visit) -> None:
        """Add the failures that can be predicted from a finished dump."""

    def tracks_temporaries(self) -> bool:
        """Whether the dump met objects that may be temporaries, so that ``needs_second_dump`` must be asked."""
        return False

    def needs_second_dump(self) -> bool:
        """Whether a second dump would find more. This is asked after the first one's temporaries have been freed."""
        return False


@dataclass(frozen=True)
class Job:
    """What to pickle, with which pickler, and for which worker."""

    label: str
    arguments: Sequence[Argument]
    engine: Engine
    stage: Stage = "dump"
    worker: Worker | None = None
    """``None`` if the real dump is never loaded, as when it is only hashed."""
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
    """The script that a worker runs again, or empty if it has no ``__main__`` guard that makes running it safe."""
    budget: float | None = None
    """For a prediction that nobody asked for, the seconds after which the dump is given up."""
    fetch: Callable[[], Sequence[Argument]] | None = None
    """Runs user code inside the trial, to make the arguments that take the place of the given ones."""


FatalHooks = Mapping[tuple[Phase, int], tuple[Cause, str]]
"""The hooks that crashed, hung or broke an earlier attempt, by phase and call number. They are not called again."""


PLACEHOLDER = (tuple, ())
"""The reduce value that takes a failing object's place."""


_loading = threading.local()
_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__deepcopy__")
_TRACED_INSTANCES = 20
"""Of each class with a hook of the user's, in how many objects a forked child looks for a refusal that is caught."""


class Visit:
    """The record of one dump, which an engine fills in.

    Every ``id`` in it stays valid, because the pickler's memo or ``parts`` keeps the object alive.
    """

    def __init__(self, job: Job, clock: Clock, fatal_hooks: FatalHooks, *, isolated: bool) -> None:
        self.job, self.clock = job, clock
        self.isolated = isolated
        """True in a forked child, where users' code cannot change the original objects."""
        self.fatal_hooks = dict(fatal_hooks)
        self.payload = tuple(argument.value for argument in job.arguments)
        self.reset()

    def reset(self) -> None:
        """Forget a dump that must start again."""
        self.sink = Sink(keep=self.job.rehearse)
        self.pickler: Any = None
        self.parts: dict[int, Sequence[Any]] = {}
        """By ``id``, what the pickler saved for each object, such as its reduce value. Read it through ``view``."""
        self.plain_classes: set[int] = set()
        """The ids of classes without hooks or slots. For speed, their instances get ``parts`` only on demand."""
        self.objects: list[Any] = []
        """Each visited object that is neither a builtin scalar nor an exact builtin container."""
        self.named: list[tuple[Any, str, str]] = []
        """Each object that is pickled by reference, with its module and qualified name."""
        self.failures: list[Failure] = []
        self.gaps: list[Gap] = []
        self.bulk: dict[int, int] = {}
        """The bytes of each array or storage that was sized and not copied."""
        self.shared_bytes = 0
        """How many of the bulk bytes would be shared with the workers, not copied for each."""
        self.copied_bytes = 0
        """How many of the bulk bytes were copied for the rehearsed load."""
        self.usage: dict[str, Usage] = {}
        self.stand_ins: list[Callable[[], object]] = []
        """For each piece of bulk data that the dump left out, a function that gives it to the rehearsed load."""
        self.has_lent = False
        """True once the rehearsed load has been given a read-only view of one of the user's arrays."""
        self.may_lend = True
        self.write_risk = ""
        """Which bulk data the load's hooks might write to, once an adapter has worked that out."""
        self.descriptors = 0
        """How many file descriptors the real dump would hand to a starting process."""
        self.digests: dict[str, str] = {}
        self.provided: set[str] = set()
        """The names that the dump gives to the worker's ``__main__``."""
        self.watched: tuple[Watched, ...] = ()
        self._refused: dict[int, str] = {}
        """By ``id``, the objects whose hooks have caught a refusal and gone on, with the sentence for it."""
        self._left_to_trace: dict[int, int] = {}
        self._last_entered = 0
        self.hook_count = 0
        self.complete = True
        """False once anything has failed, so that the dump cannot be loaded."""
        self.over_budget = False
        """True if the dump was given up because the job's ``budget`` ran out."""

    def for_side_dump(self) -> Visit:
        """Return an empty record for an extra dump within this trial, which will not be loaded."""
        return Visit(replace(self.job, rehearse=False), self.clock, {}, isolated=self.isolated)

    @property
    def measures_costs(self) -> bool:
        """Whether to measure the time and memory that each worker costs."""
        job = self.job
        return job.figures != "outline" and job.costs and job.worker is not None and job.worker.fresh

    @property
    def size(self) -> int:
        return self.sink.size + sum(self.bulk.values())

    def view(self, obj: Any) -> Any:
        """Return a builtin container of the objects that the pickler saved as parts of ``obj``."""
        if id(type(obj)) in self.plain_classes:
            self.fill_parts([obj])
        if (found := self.parts.get(id(obj))) is not None:
            return found
        return obj if reflect.is_container(obj) else ()

    def fill_parts(self, objects: Sequence[Any]) -> None:
        """Fill in ``parts`` for those objects whose class is one of ``plain_classes``."""
        if not self.plain_classes:
            return
        for obj in compress(objects, map(self.plain_classes.__contains__, map(id, map(type, objects)))):
            if id(obj) not in self.parts:
                self.parts[id(obj)] = object.__reduce_ex__(obj, 2)

    def classes(self) -> dict[int, type]:
        """Return the classes of the visited objects, by ``id``."""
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
        elif (
            stage == "load" and self.job.worker and self.job.worker.fresh and is_second_open(reflect.error_text(error))
        ):
            self.skip(obj, "loading it opens a database that is open here, which only a new process can do")
        elif is_out_of_memory(error):
            self.skip(obj, "its own code reached the check's memory limit", limit=True)
            self.sink.chunks = None
        else:
            self.fail(obj, "raised", reflect.error_text(error), stage=stage, **details)

    def enter_hook(self, obj: object) -> bool:
        """Record that an object's own code is about to run. Return False if it must be skipped as fatal."""
        self.hook_count += 1
        self.note_caught_refusal()
        self._last_entered = id(obj)
        if self.fatal_hooks and (verdict := self.fatal_hooks.get(("dump", self.hook_count))):
            self.blame_fatal_hook(obj, *verdict)
            return False
        if guard.confined():
            self._trace(type(obj))
        self.clock.enter(self.hook_count)
        return True

    def _trace(self, cls: type) -> None:
        if id(cls) not in self._left_to_trace:
            hooks = [reflect.class_attribute(cls, name) for name in _HOOKS]
            hooks += [reducer for other, reducer in copyreg.dispatch_table.items() if other is cls]
            self._left_to_trace[id(cls)] = _TRACED_INSTANCES if any(map(origins.is_users, filter(None, hooks))) else 0
        if self._left_to_trace[id(cls)]:
            self._left_to_trace[id(cls)] -= 1
            guard.notice_denials(lambda file: origins.file_origin(file) == "user")

    def note_caught_refusal(self) -> None:
        """A hook that has caught one may have returned something other than it really will."""
        if sentence := guard.take_refusal():
            self._refused[self._last_entered] = sentence

    def doubt_about(self, failure: Failure, way: Sequence[object]) -> str:
        """Why the real call may not fail here, if it may not. ``way`` holds the objects down to the culprit."""
        if not failure.certain or failure.cause not in ("raised", "main-name"):
            return ""
        for obj in way:
            if id(obj) in self._refused:
                return self._refused[id(obj)]
        if failure.stage == "load" and self.job.worker is not None and self.job.worker.prepared_by:
            return f"it did not load in the check ({failure.error}), but may after {self.job.worker.prepared_by}"
        return ""

    def blame_fatal_hook(self, obj: object, cause: Cause, error: str, stage: Stage | None = None) -> None:
        """Record the failure of a hook that ended an earlier attempt. One that timed out may only be slow."""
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
    """Whether the trial's own memory limit caused the error. torch and C++ code say so only in the message."""
    text = reflect.error_text(error)
    return isinstance(error, MemoryError) or "allocate memory" in text or "bad_alloc" in text


def timeout_message(clock: Clock) -> str:
    return f"it had not returned at the time limit of {clock.seconds:g} s"
