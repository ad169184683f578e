"""What a rule is, and the ways of reading a chain that several rules share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.repair.request import Fixer
from ipython_pickleviz.report.facts import Cause, Culprit, Problem, Thing
from ipython_pickleviz.report.observations import Observation, Whereabouts

PICKLING_FAILS = "Pickling fails"
NOT_THE_SAME = "Not the same in a worker"
STOPPED = "A batch or a task did not finish"
COPIES_APART = "Each worker has its own copy of your objects"


@dataclass(frozen=True)
class Rule:
    """In all its texts, backticks mark code."""

    id: str
    title: str
    headline: str
    """What a report with this finding begins with: one of the headlines above."""
    explanation: str
    """For the manual: why this kind fails."""
    symptoms: tuple[str, ...]
    """What users see without this package, and would search for."""
    advice: str
    message: Callable[[Problem], str]
    recognise: Callable[[Culprit], int | None] = lambda _: None
    """The position in the chain of the object to blame, or ``None`` if the culprit is of another kind."""
    observes: type[Observation] | None = None
    """In place of ``recognise``: the kind of observation of real workers that this rule explains."""
    ask: Callable[[Record], Iterable[Observation]] = lambda _: ()
    """The question that it puts to the record of a loader's run."""
    is_remark: bool = False
    """True if the data is right all the same. Its message then stands in the report, but is no finding."""
    fixes: tuple[Fixer, ...] = ()
    """Best first. Each is asked in turn, and may decline."""
    special_advice: Callable[[Problem], str] = lambda _: ""
    """For a case that the usual advice does not fit; else empty."""
    whole: bool = False
    """True if the blamed object answers for all that fails inside it."""


_TRANSPARENT = (
    "torch.utils.data.dataset.Dataset",
    "torch.utils.data.sampler.Sampler",
    "torch.utils.data.dataloader.DataLoader",
    "torch.nn.modules.module.Module",
    "datasets.arrow_dataset.Dataset",
    "datasets.iterable_dataset.IterableDataset",
    "datasets.iterable_dataset._BaseExamplesIterable",
    "functools.partial",
    "types.SimpleNamespace",
    "argparse.Namespace",
)
_CONTAINERS = ("dict", "list", "tuple", "set", "collections.deque")


def raised_in_dump(culprit: Culprit) -> bool:
    """Whether a pickler raised on it, as opposed to a load."""
    return culprit.cause == "raised" and culprit.stage != "load" and not culprit.details.loading


def last_if(culprit: Culprit, condition: object) -> int | None:
    return len(culprit.chain) - 1 if condition else None


def caused_by(*causes: Cause) -> Callable[[Culprit], int | None]:
    """Recognise a culprit by its cause alone, and blame the deepest object."""
    return lambda culprit: last_if(culprit, culprit.cause in causes)


def outermost(culprit: Culprit, test: Callable[[Thing], object]) -> int | None:
    return next((at for at, thing in enumerate(culprit.chain) if test(thing)), None)


def is_users(thing: Thing) -> bool:
    return thing.definition.origin in ("notebook", "script", "user")


def is_saved(problem: Problem) -> bool:
    """Whether the objects are written to a file or to bytes, and no worker is involved."""
    return problem.site.does.supposed and problem.site.label.endswith((".dump", ".dumps", ".save"))


def library_owner(culprit: Culprit, at: int) -> int:
    """The outermost library object of whose private workings the object at this position is a part."""
    chain, owner = culprit.chain, at
    for above in range(at - 1, -1, -1):
        thing, step = chain[above], chain[above + 1].step
        if is_users(thing) or thing.is_a(*_TRANSPARENT):
            break
        if thing.kind == "instance" and not thing.is_a(*_CONTAINERS):
            private = step.kind == "state" or str(step.key).startswith("_")
            owner = above if private or (owner < at and thing.definition.origin == "installed" and above) else owner
    return owner


def short_type(thing: Thing) -> str:
    """The type as a user would write it, in backticks."""
    return f"`{thing.type.rpartition('.')[2]}`"


def name_of(problem: Problem) -> str:
    """The failing class or function, in backticks."""
    definition = problem.culprit.definition or problem.blamed.definition
    return f"`{definition.qualname.rpartition('<locals>.')[2]}`"


def variable_of(problem: Problem) -> str:
    """The global or class attribute that workers lack, in backticks."""
    details = problem.culprit.details
    return f"`{details.module}.{details.variable}`".replace("`__main__.", "`")


def pickler_of(problem: Problem) -> str:
    site = problem.site
    return "the hashing in `datasets`" if site.action == "hash" else site.pickler


def worker_of(at: Whereabouts) -> str:
    return "A worker" if at.worker is None else f"Worker {at.worker}"
