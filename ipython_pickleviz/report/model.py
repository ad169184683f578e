"""The report as plain, frozen data. Its JSON is saved in notebooks, so it is a stored format.

A field may be added, with a default. Renaming or removing one needs a new ``SCHEMA`` and a migration.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

SCHEMA = 1
MIME_TYPE = "application/vnd.pickleviz.report+json"
MAX_MORE_PATHS = 20
NOT_LOADED = "it could not be pickled, so whether a worker can unpickle it is not known yet"

Stage = Literal["dump", "load", "return", "hash", "unstable", "fork", "run", "cost"]
Severity = Literal["error", "warning"]
Safety = Literal["safe", "review", "advice"]
Verdict = Literal["ok", "warns", "fails", "unchecked"]
Compared = Literal["not compared", "same state", "verified"]
NodeStatus = Literal["culprit", "warning", "path", "ok", "unchecked", "more"]


@dataclass(frozen=True)
class CellEdit:
    """The whole source of one cell, before and after."""

    id: str
    """The notebook's cell id or, where the kernel never saw it, ``sha256:`` and the digest of the stripped source."""
    before: str
    after: str


@dataclass(frozen=True)
class Hunk:
    """Replaces the lines ``[start:end]``, counted from 0."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class FileEdit:
    """Changes to one file, whose path is relative to the folder in which the kernel started, or a script runs."""

    path: str
    base: str | None
    """SHA-256 of the file as checked; ``None`` for a new file."""
    hunks: tuple[Hunk, ...]


@dataclass(frozen=True)
class RerunStep:
    """What the user should know about a cell that must run again."""

    id: str
    digest: str = ""
    """SHA-256 of the cell's stripped source as it last ran, before any edit."""
    execution_count: int | None = None
    caution: str = ""


@dataclass(frozen=True)
class Patch:
    """How the edit of one cell or file reaches the running kernel. Its changed classes and functions are updated."""

    document: str
    """A cell's id, or a file's path."""
    module: str = "__main__"
    run: tuple[int, ...] = ()
    """The positions of its top-level statements that are new, and run."""
    source: str = ""
    """A cell's code with the edits, where some of it then moves into a module."""


@dataclass(frozen=True)
class Comparison:
    """One call whose objects Apply compares."""

    label: str
    target: str
    expression: str = ""
    """Gives the loader or object, where a variable leads to it."""
    cell: str = ""
    """Otherwise the call is reached by running this cell, in a copy of the kernel."""
    turn: int = -1
    """How many calls with this label come before it in the cell; -1 for the first that fits."""
    held: str = ""
    """Without fork, the key under which the kernel has kept the call that was stopped."""
    batches: int = 0
    """After how many batches each pass on the way to it is ended, as it was in the check."""


@dataclass(frozen=True)
class Live:
    """What Apply does in the running kernel."""

    titles: tuple[str, ...] = ()
    patches: tuple[Patch, ...] = ()
    code: tuple[str, ...] = ()
    """Expressions that bring existing objects up to date, with `repair.live.objects.Objects` as ``_objects``."""
    prepare: tuple[str, ...] = ()
    """Like ``code``, for what the checked cell has disturbed. These run first, on both sides of a comparison."""
    rerun: tuple[str, ...] = ()
    """The cells that are left to run."""
    remakes: bool = False
    """True if objects cannot be brought up to date, so that modules are reloaded and earlier cells run too."""
    resets: tuple[str, ...] = ()
    """The variables that those cells assign."""
    comparisons: tuple[Comparison, ...] = ()
    unsent: tuple[str, ...] = ()
    """Attributes, as ``Class.name``, that the repair leaves out or keeps elsewhere."""
    caveat: str = ""
    """Why nothing is compared, if that is so."""

    def why_not_compared(self, *, can_fork: bool) -> str:
        if self.caveat or not self.comparisons:
            return self.caveat or "the call cannot be found again"
        if can_fork or (not self.remakes and all(call.expression or call.held for call in self.comparisons)):
            return ""
        return "that takes running your cells again, and this system cannot make a throwaway copy of the kernel for it"


@dataclass(frozen=True)
class Fix:
    """One way to repair one finding."""

    title: str
    safety: Safety
    cells: tuple[CellEdit, ...] = ()
    files: tuple[FileEdit, ...] = ()
    note: str = ""
    """For ``safe``, what was observed; for ``review``, what may change; for ``advice``, what to do."""
    diff: str = ""
    snippet: str = ""
    rerun: tuple[str, ...] = ()
    steps: tuple[RerunStep, ...] = ()
    reload: tuple[str, ...] = ()
    """Modules to reload, in order, between writing the files and running the cells."""
    live: Live | None = None
    id: str = ""
    """The kind of fix. Unlike the title, it stays the same from release to release."""


@dataclass(frozen=True)
class Repair:
    """The best fix of every finding, composed."""

    cells: tuple[CellEdit, ...] = ()
    files: tuple[FileEdit, ...] = ()
    rerun: tuple[str, ...] = ()
    steps: tuple[RerunStep, ...] = ()
    reload: tuple[str, ...] = ()
    safety: Safety = "review"
    notes: tuple[str, ...] = ()
    diff: str = ""
    covers: tuple[int, ...] = ()
    """Indices of the findings that it repairs."""
    live: Live | None = None
    fix_ids: tuple[str, ...] = ()
    """For each of ``covers``, the id of the fix that was taken."""


@dataclass(frozen=True)
class Batch:
    """One batch that a worker has sent. It holds indices, and never values."""

    items: str
    """Its indices, such as "3, 8, 1"; for a stream, the positions in that worker's stream, such as "0-2"."""
    repeat: int | None = None
    """Batches with the same number, counted from 0, hold the same data or were made with the same random numbers."""


@dataclass(frozen=True)
class Lane:
    """The first batches of one worker in one epoch, in order."""

    worker: int
    epoch: int = 0
    """Counted from 0."""
    batches: tuple[Batch, ...] = ()
    more: int = 0
    """How many further batches it sent."""
    end: Literal["", "died", "raised", "waits"] = ""
    last_item: str = ""
    """Where it died, raised or waits, such as "item 137"."""


@dataclass(frozen=True)
class SourceLine:
    """One line of the user's code, without its strings, long numbers and comment."""

    place: str
    text: str


@dataclass(frozen=True)
class Finding:
    """One cause of trouble, with all its repeats."""

    rule: str
    stage: Stage
    severity: Severity
    type: str
    name: str
    argument: str
    path: str
    exact: bool
    message: str
    """The cause in plain words. Text between backticks is code."""
    count: int = 1
    more_paths: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    title: str = ""
    advice: str = ""
    detail: str = ""
    """The library's own message, shortened."""
    deepest_type: str = ""
    deepest_path: str = ""
    """The object that raised, where it lies inside the blamed one."""
    variable: str = ""
    """A variable of the user's that holds the blamed object."""
    defined_at: str = ""
    elsewhere: bool = False
    """True if it works here, and fails only where workers are started another way."""
    crossing: int = 0
    node: int | None = None
    ranks: tuple[int, ...] = ()
    headline: str = ""
    """The kind of trouble, such as "Pickling fails", with which the whole report begins."""
    lanes: tuple[Lane, ...] = ()
    """What each worker sent, for a finding that was seen while the workers ran."""
    source: SourceLine | None = None
    """Where the object was made, or where a worker stopped."""


@dataclass(frozen=True)
class Unchecked:
    """Something that the check could not judge."""

    path: str
    reason: str
    limit: bool = False
    """True if a limit or a fault cut the check short, which keeps the report from being ``ok``."""
    follows_finding: bool = False
    """True if it only follows from a finding, so that the short report leaves it out."""


@dataclass(frozen=True)
class Node:
    """One object in the snapshot or, with status ``more``, the siblings that were left out."""

    id: int
    status: NodeStatus
    label: str = ""
    """The short type name, the name of a function or class, or "N more"."""
    type: str = ""
    path: str = ""
    """For a ``more`` node, its parent's path."""
    exact: bool = False
    size: int | None = None
    """Pickled bytes of the object and all below it."""
    estimated: bool = False
    length: int | None = None
    """Items in a container, or siblings behind a ``more`` node."""
    truncated: bool = False
    """True if it has children of which the snapshot holds none."""
    defined_at: str = ""
    findings: tuple[int, ...] = ()
    detail: str = ""
    """Such as a tensor's shape, dtype and device."""
    shared: bool = False
    """True if it has a second holder. Its bytes count once."""
    ordered: bool = False
    """True if the order of its children means something, as a model's does."""
    inside: bool = False
    """True if it is ``unchecked`` only because it lies in an object that is blamed as a whole."""


@dataclass(frozen=True)
class Edge:
    """An attribute, key or index. Each node but a root has exactly one edge to it that is not ``shared``."""

    source: int
    target: int
    label: str = ""
    shared: bool = False
    """True for a second way to a node: a shared object or a cycle."""
    position: int | None = None
    """Among the children of the live object, by which the kernel finds it again."""


@dataclass(frozen=True)
class Graph:
    """A bounded snapshot. A node's id is its index; each crossing has one root."""

    nodes: tuple[Node, ...] = ()
    edges: tuple[Edge, ...] = ()


@dataclass(frozen=True)
class Crossing:
    """One hand-over of objects to a pickler."""

    label: str
    """The call, such as ``DataLoader`` or ``Dataset.map``."""
    action: str
    """``send``, ``hash``, ``copy``, ``inherit`` (fork), ``return`` or ``none`` (no workers)."""
    target: str
    verdict: Verdict
    summary: str = ""
    """One sentence, such as "sent to 2 workers started by spawn"."""
    workers: int = 0
    size: int | None = None
    times: int = 1
    node: int | None = None
    estimated: bool = False
    """True if ``size`` is not exact, which only a report of an earlier release says."""


@dataclass(frozen=True)
class Destination:
    """The verdict on an inspected object for one place that it could go to."""

    target: str
    verdict: Verdict
    summary: str = ""
    advice: str = ""
    """Why it does not work there and what to do, unless a finding of the report says so."""


@dataclass(frozen=True)
class Share:
    """One row in the table of where an inspected object's bytes are."""

    path: str
    size: int
    percent: int | None
    """These add up to 100. A row that has none is divided by the ``nested`` rows after it."""
    node: int | None = None
    rest: bool = False
    """True for what is left of ``path``, beside its parts that have rows."""
    nested: bool = False
    shared: bool = False
    name: str = ""
    """The path as a reader would write it, which need not be an expression."""
    type: str = ""
    estimated: bool = False


@dataclass(frozen=True)
class Cost:
    """What the objects cost one worker, apart from Python and its imports."""

    method: str
    """``spawn``, which stands for ``forkserver`` too, or ``fork``."""
    memory: int
    seconds: float
    """To start it. Workers start one after another."""
    shared: int = 0
    """Bytes of arrays and tensors that all workers hold once between them."""
    mapped: int = 0
    """Bytes of the files that memory-mapped datasets read from. These too count once."""


@dataclass(frozen=True)
class Saving:
    """What a long list of Python objects would take in buffers."""

    path: str
    rows: int
    size: int
    form: Literal["array", "table"]
    memory: int = 0
    """What the rows take now, as Python objects in one worker."""


@dataclass(frozen=True)
class ReportData:
    """All that a check found. Findings stand worst first."""

    schema: int = SCHEMA
    ok: bool = True
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    graph: Graph = field(default_factory=Graph)
    repair: Repair | None = None
    crossings: tuple[Crossing, ...] = ()
    destinations: tuple[Destination, ...] = ()
    verbose: bool = False
    """True if the user asked for all details, so that they are printed and their folds start open."""
    inspection: bool = False
    """True if the user asked to see an object, so that even a healthy report starts open."""
    verified: tuple[str, ...] = ()
    """Titles of the fixes that were just applied, after which workers gave the results that the parent gave."""
    compared: str = ""
    """What was compared when they were applied or under ``--compare``, or why nothing could be."""
    abridged: str = ""
    """What was left out of this copy to keep a notebook small."""
    shares: tuple[Share, ...] = ()
    costs: tuple[Cost, ...] = ()
    saving: Saving | None = None
    silenced: int = 0
    """How many findings are left out because the user has silenced them."""
    watched: str = ""
    """What was looked at while workers ran, in one sentence."""
    remarks: tuple[str, ...] = ()
    """Sentences on what is right but wasteful. Unlike a warning, a remark leaves the tick."""
    comparison: Compared | None = None
    """The weakest outcome of what ``compared`` describes."""
