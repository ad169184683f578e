"""What real workers were seen to do, as opposed to what a pickler refused. Each kind belongs to one rule."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ipython_pickleviz.report.model import Lane, Severity

Phase = Literal["starting", "idle", "fetching", "collating"]
GeneratorKind = Literal["random.Random", "numpy.Generator", "numpy.RandomState", "torch.Generator"]
Route = tuple[str, ...]
"""An object that a loader reaches: ``dataset``, ``collate_fn`` or ``worker_init_fn``, and the label of each step."""


class Frame(NamedTuple):
    """One entry of a worker's Python stack."""

    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Whereabouts:
    """What one worker was doing."""

    worker: int | None = None
    """Its number; ``None`` where the main process fetches, or a pool does not number its workers."""
    phase: Phase = "fetching"
    item: str = ""
    """What it worked on, in words: "item 137", "row 27", "task 3" or "one of the items 4, 5, 6"."""
    index: int | str | None = None
    """The key of that item in the loader's dataset, where it is known to be one item."""
    stack: tuple[Frame, ...] = ()
    """Innermost first."""
    memory: int | None = None
    """The bytes that it last had in memory."""


@dataclass(frozen=True, kw_only=True)
class Observation:
    severity: Severity = "warning"
    error: str = ""
    """The exception that the program got, shortened."""
    route: Route = ("dataset",)
    """For a loader, the object that this is about."""
    lanes: tuple[Lane, ...] = ()


@dataclass(frozen=True)
class DifferentItems(Observation):
    """``--compare`` got other items from a worker than from this process."""

    where: str


# A worker stops.


@dataclass(frozen=True, kw_only=True)
class Stop(Observation):
    """The call has failed or was given up. That is only a warning if the program handles it and ends well."""

    severity: Severity = "error"
    at: Whereabouts = Whereabouts()
    may_follow: bool = False
    """True if the call has another finding that can be the cause, such as a file that its workers share."""


@dataclass(frozen=True)
class WorkerDied(Stop):
    status: int | None
    """As ``Process.exitcode`` gives it: a signal is negative."""


@dataclass(frozen=True)
class ItemRaised(Stop):
    pass


@dataclass(frozen=True)
class OddItem:
    """The item that differs from the rest of its batch."""

    position: int
    field: str
    """Such as ``['pixels']``; empty for the item itself."""
    has: str
    others_have: str
    others: int
    """How many items have that."""
    batch_size: int
    other_position: int
    """Of one of those."""
    stands_out: bool
    """False if no form is that of most items, so that none can be called the wrong one."""
    other_item: str = ""
    """The one at ``other_position``, in words."""


@dataclass(frozen=True)
class CollateRaised(Stop):
    odd: OddItem | None


@dataclass(frozen=True)
class WorkersWait(Stop):
    """``at`` is the worker whose batch is due."""

    seconds: float
    ended_by: Literal["timeout", "interrupt", "late"]
    """With ``late``, the loader goes on waiting."""
    others: tuple[Whereabouts, ...]


@dataclass(frozen=True)
class LostInFork(Stop):
    """A forked worker waits for something that only a thread of the main process could give it."""

    what: Literal["lock", "thread", "event loop"]
    name: str = ""
    """Of the thread."""


@dataclass(frozen=True)
class OutOfFiles(Stop):
    limit: int | None
    batches: int | None
    """How many batches the loader had given."""


@dataclass(frozen=True)
class OutOfSharedMemory(Stop):
    batch_size: int | None
    """In bytes."""
    batches: int | None
    """How many are in flight at once."""
    total: int | None
    free: int | None
    """These two are the bytes of ``/dev/shm``."""


@dataclass(frozen=True)
class ChildOfDaemon(Stop):
    """A worker has tried to start processes of its own."""


@dataclass(frozen=True)
class CudaAfterFork(Stop):
    pass


# The copies live apart.


@dataclass(frozen=True)
class StreamRepeats(Observation):
    workers: int
    same_order: bool
    field: str | None = None
    """The one field that is the same, where the others are drawn at random or cannot be read."""
    is_split: bool = False
    """True if its code does ask which worker it runs in."""


@dataclass(frozen=True)
class StreamNotJudged(Observation):
    why: Literal["overlaps", "counts", "unreadable"]
    """Its workers share some items; or they share a field that only counts; or its items cannot be read."""


@dataclass(frozen=True)
class CursorIgnoresIndex(Observation):
    pass


@dataclass(frozen=True)
class GeneratorRepeats(Observation):
    kind: GeneratorKind
    across_workers: bool
    across_epochs: bool
    may_order_a_stream: bool
    """True if the workers may have to agree on its numbers, because they shuffle a stream and then split it."""


@dataclass(frozen=True)
class SameSeeds(Observation):
    """A global generator starts alike, although torch has given the workers different seeds."""

    generator: Literal["random", "numpy.random", "torch"]
    across_workers: bool
    across_epochs: bool
    may_order_a_stream: bool = False


@dataclass(frozen=True)
class ChangeNotSeen(Observation):
    """The main process has changed an object of which persistent workers have an older copy."""

    epoch: int
    """The first, counted from 0, that ran with the old value."""


@dataclass(frozen=True)
class WritesLost(Observation):
    workers: tuple[int, ...]
    repeats_epoch: bool = False
    """True for a count of the passes, whose loss makes each epoch like the first."""


@dataclass(frozen=True)
class CacheLost(Observation):
    """The data is right, so this makes a remark and no finding."""


# The file `share_with_workers.py`, and the call of it.


@dataclass(frozen=True)
class HelperMissing(Observation):
    """The notebook imports the file, which is not there."""


@dataclass(frozen=True)
class HelperOutdated(Observation):
    """The file is that of an earlier release, and has not been edited."""


@dataclass(frozen=True)
class SharedTooLate(Observation):
    """Workers got something from a call that stands further down in the notebook."""

    names: tuple[str, ...]
    setup: tuple[str, ...]
    """These two are what that call gives them."""
