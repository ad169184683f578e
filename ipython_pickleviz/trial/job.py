"""What a boundary asks of a trial."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ipython_pickleviz.report.model import Stage

if TYPE_CHECKING:
    from ipython_pickleviz.trial.visit import Visit

Reducer = Callable[[Any], Any]


@dataclass(frozen=True)
class Argument:
    """One object that crosses, with the expression at which its paths start."""

    name: str
    value: object
    path: str
    exact: bool
    shown: object = None
    """The object that ``path`` gives, where ``value`` is a library's wrapper around it."""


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

    def forked(self) -> None:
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
class Worker:
    """The process that will load the dump."""

    fresh: bool
    """True if it imports modules anew; false for a fork of this process."""
    main: frozenset[str] | None = None
    """For a worker that started earlier, the globals of ``__main__`` that it inherited or was given."""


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
    timeout: float = 30
    fetch: Callable[[], Sequence[Argument]] | None = None
    """Runs user code inside the trial, to make the arguments that take the place of the given ones."""
