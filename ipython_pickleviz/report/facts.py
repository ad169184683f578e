"""What a trial observed, as plain data: the input of the rules. Facts are never saved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from ipython_pickleviz.report.model import Cost, Graph, Saving, Severity, Stage, Unchecked
from ipython_pickleviz.report.observations import Observation

START_METHODS = ("spawn", "forkserver", "fork")
FILE = "file"
"""The target of a dump that is saved, and so must load in another process."""
_FATAL_STAGES = ("dump", "load", "return", "hash")
Seen = TypeVar("Seen", bound=Observation)

Origin = Literal["notebook", "script", "user", "installed", "stdlib"]
"""Where a definition lives: in a cell, the running script, another file of the user's, a package, or Python."""

Kind = Literal["instance", "container", "class", "function", "method", "module"]

StepKind = Literal[
    "root",  # an argument; key: its parameter
    "attribute",  # key: its name. Also `__self__` of a method, `func`, `args` and `keywords` of a partial, slots
    "item",  # of a dict or sequence; key: a short literal key or an index, else None
    "key",  # the object is a dict's key
    "member",  # of a set
    "global",  # key: the global's name, which the function before it uses
    "closure",  # key: the free variable's name
    "default",  # key: the parameter's name
    "class",  # the class of the instance before it
    "state",  # handed over by `__reduce__` or `__getstate__`, and not held by its owner
]

Sharing = Literal["", "object", "view"]
"""How processes share through a value: as a lock, queue or ``Value``, or as an array that pickle would only copy."""
Cause = Literal[
    "raised",  # the pickler or a hook raised: see `error`
    "main-name",  # travels by a name in `__main__` that the worker's `__main__` lacks
    "not-importable",  # travels by a name that a fresh interpreter cannot import
    "missing-global",  # a function travels by value, but this global of its stays behind
    "temporary-tensor",  # a tensor made by a hook, whose shared memory is gone when the worker starts
    "too-many-tensors",
    "replaced-method",  # a bound method travels by a name under which its owner's class has another function
    "accelerator",  # a tensor on a device that the worker cannot be given, or cannot use; `device` names it
    "too-deep",
    "crashed",  # a hook ended the interpreter
    "over-limit",  # a hook ran out of time or memory, or never stopped yielding
    "truncates",  # loading reopens the file in a mode that empties it
    "shared-handle",  # inherited by forked workers
    "unstable",  # `why` says what makes it differ between runs
    "unshared-global",  # made to be shared between processes, but a worker makes its own
    "stale-module-state",  # changed in this process, but a worker imports the original
    "stale-model",  # the plain model that a function compiles is not that of `variable`; `why` says how
    "unset-global",  # a worker's code reads a global that importing its module or script does not bind
    "no-main-guard",  # a worker runs the script again, and so would start workers itself
    "driver-only",  # travels by a name in a module of the user's, which other machines may lack
    "observed",  # real workers ran, and `observation` says what they did
    "large-payload",
    "many-objects",
]
UNCOMPILED = "uncompiled_"
"""Before a variable's name, it makes the name under which a repair keeps the plain model of a compiled one."""
Watched = tuple[str, str, tuple[str, ...] | None, str]
"""A module, a name in it, the parts of that which workers read, and their digest."""


@dataclass(frozen=True)
class Place:
    """A line of source. For a cell, ``file`` is the name under which IPython compiled it."""

    file: str
    line: int = 0
    """Counted from 1; 0 if unknown. For a class with methods, a line somewhere inside it."""
    column: int | None = None
    """For a lambda, a UTF-8 offset in ``line`` that lies inside its body, where Python records one."""


@dataclass(frozen=True)
class Definition:
    """A class or function."""

    module: str
    qualname: str
    origin: Origin
    place: Place | None = None
    aliases: tuple[str, ...] = ()
    """Other names, as ``module:name``, under which a module holds this very class or function."""


@dataclass(frozen=True)
class Step:
    """How an object is reached from the one before it."""

    kind: StepKind
    key: str | int | None = None
    label: str = ""
    repeated: bool = False
    """True if it is one of many alike, as the items of a list are."""


@dataclass(frozen=True)
class Traits:
    """What an object is like. Each kind of object fills in its own fields."""

    length: int | None = None
    """Of a container."""

    # An instance.
    attributes: tuple[str, ...] = ()
    plain: tuple[str, ...] = ()
    """Its public attributes that hold plain data."""
    iterator: bool = False
    has_position: bool = False
    """True if it has ``tell`` and ``seek``, as a file does."""
    has_dict: bool = False
    """True if it can be given any attribute."""
    has_slots: bool = False
    built_on: str = ""
    """The nearest of its classes that is compiled code, such as ``object`` or ``dict``."""
    has_setstate: bool = False
    forwards: bool = False
    """True if its class has a ``__getattr__``."""
    state_by_getattr: bool = False
    """True if a look-up of ``__getstate__`` reaches its ``__getattr__``, as it can before Python 3.11."""

    # A file or a generator.
    started: bool = False
    mode: str = ""
    closed: bool = False
    seekable: bool | None = None
    offset: int = 0
    generator_function: str = ""

    # A function or a method.
    freevars: tuple[str, ...] | None = None
    globals: tuple[str, ...] | None = None
    code_name: str = ""
    code_module: str = ""
    """These two are of its code, which ``functools.wraps`` leaves alone."""
    self_uses: tuple[str, ...] | None = None
    """The attributes of ``self`` that a method needs, with ``*`` for any."""

    # A known type, whose record fills these in.
    in_memory: bool | None = None
    uncommitted: bool = False
    set_up: tuple[str, ...] = ()
    """What a new one would lack, each by a word of the call that gives it."""


@dataclass(frozen=True)
class Details:
    """What was seen of a failure. Each cause fills in its own fields."""

    predicted: bool = False
    """True if it fails only under another start method."""
    goes_on: bool = False
    """True if the call does not raise, but runs with other data."""
    loading: bool = False
    """True if a worker's result fails as the parent loads it."""
    producer: Definition | None = None
    """The dataset whose item cannot come back from a worker."""

    # A class or function that cannot be found by its name.
    bound_to: str | None = None
    """The type of whatever has that name now; empty if nothing has."""
    same_name: bool = False
    """True if that is a later definition with the same name."""
    wrapped: bool = False
    """True if that wraps the object."""
    file_gone: bool = False

    # What that class or function would need in a worker.
    variables: tuple[str, ...] = ()
    """The notebook's or script's variables that it reads, also through other definitions."""
    globals: tuple[str, ...] = ()
    """All the globals that it reads, other than modules."""
    by_string: tuple[str, ...] = ()
    """The variables that it names in a string, for ``eval`` or ``DataFrame.query``."""
    looks_up: bool = False
    """True if it may ask for any variable, as through ``globals()``."""
    module_state: tuple[str, ...] = ()
    """Each ``module.value`` of the user's that it reads, and that an import may not give as it is now."""
    user_modules: bool = False
    """True if it reaches the user's modules at all."""
    libraries: tuple[str, ...] = ()
    """The installed and standard packages that its code uses."""
    by_value: Literal["", "fails", "dumps", "loads"] = ""
    """How far a trip with its code was seen to work; empty if that was not tried."""

    # A global that a worker lacks, or finds with another value.
    variable: str = ""
    module: str = ""
    """The module that holds the variable; empty for a global that stays behind when dill sends a function."""
    bound_at: Place | None = None
    read_while_loading: bool = False
    differs_between_imports: bool = False
    shared: Sharing = ""

    # An unstable fingerprint.
    why: str = ""
    sorts_sets: bool = True
    """False for a version of datasets whose fingerprint does not sort sets."""

    # Tensors and sizes.
    device: str = ""
    count: int = 0
    """How many tensors or objects are sent."""
    limit: int = 0
    """How many tensors there is room for."""
    size: int = 0


@dataclass(frozen=True)
class Thing:
    """One object on the way to a culprit."""

    step: Step
    path: str
    exact: bool
    identity: int
    """Its ``id()``, to tell whether two things are one object."""
    kind: Kind
    type: str
    """The qualified name of its type, with no ``builtins.`` in front."""
    bases: tuple[str, ...]
    """The qualified names of its type's whole MRO; for a class, of its own MRO."""
    definition: Definition
    """Of the object itself if it is a class, function, method or module; else of its class."""
    variables: tuple[str, ...] = ()
    """The user's global variables that hold this very object."""
    traits: Traits = Traits()

    def is_a(self, *names: str) -> bool:
        """Whether it is an instance of a class with one of these qualified names."""
        return self.kind != "class" and any(name in self.bases for name in names)


@dataclass(frozen=True)
class Culprit:
    """One object that fails, and the way to it."""

    stage: Stage
    cause: Cause
    chain: tuple[Thing, ...]
    """From the argument down to the deepest failing object. Where a class fails, it ends at an instance, if any."""
    error: str = ""
    """The exception's class and shortened message."""
    definition: Definition | None = None
    """The class or function whose name is the trouble, if that is so."""
    aliases: tuple[tuple[Thing, ...], ...] = ()
    """Some other chains that lead to the same object."""
    repeats: int = 0
    """How many more like it were counted, but not located."""
    certain: bool = True
    """False if the failure depends on what the worker goes on to do."""
    details: Details = Details()
    observation: Observation | None = None
    doubt: str = ""
    """Why the real call may work all the same. Until that fails, this is only listed as unchecked."""

    @property
    def argument(self) -> str:
        """The parameter through which it crosses."""
        return str(self.chain[0].step.key)


@dataclass(frozen=True)
class Outcome:
    """The result of one trial."""

    culprits: tuple[Culprit, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    size: int | None = None
    graph: Graph = field(default_factory=Graph)
    """Node 0 stands for the crossing. No node is highlighted yet."""
    identities: Mapping[int, int] = field(default_factory=dict)
    """The node of each ``Thing.identity`` that the graph holds."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """For a hash, a digest for each path, where they were asked for."""
    descriptors: int = 0
    """How many file descriptors a starting worker would be handed."""
    provided: frozenset[str] = frozenset()
    """The names that a starting worker's ``__main__`` would be given."""
    watched: tuple[Watched, ...] = ()
    """The verdict holds while these stay as they are."""
    costs: tuple[Cost, ...] = ()
    saving: Saving | None = None
    types: frozenset[str] = frozenset()
    """Of the objects that the pickler went through, but for builtin scalars and containers."""
    remarks: tuple[str, ...] = ()
    """Sentences on objects that send more than they seem to hold."""


@dataclass(frozen=True)
class Behaviour:
    """What a call does with its objects. Rules and fixes ask this, and never which library it is."""

    supposed: bool = False
    """True for a bare check or dump, where nothing shows what a worker would do with them."""
    fetches_items: bool = False
    """True for a loader: it is built in one place, and its workers take items from a dataset once it is iterated."""
    can_hang: bool = False
    """True if it waits for ever for what a worker cannot send back."""
    runs_function: bool = False
    """True if workers call a function that it is given."""
    wrapper: str = ""
    """The call that stands around that function in the source, and whose result takes the arguments."""
    pool_starts: Literal["", "when built", "at first task"] = ""
    """For a task, when the workers that get it have started."""
    pickles_in_thread: bool = False
    takes_generator: bool = False
    """True if it is given a generator function, which it runs once."""
    caches: bool = False
    """True if its result is kept under a fingerprint of the objects."""
    fingerprint_option: str = ""
    """The keyword by which that fingerprint can be given instead."""
    destination: str = ""
    """Where the objects go, in words, unless that is to workers of a start method."""
    copy_remark: str = ""
    """Why it makes a deep copy, in a sentence."""


@dataclass(frozen=True)
class Prospect:
    """What Apply will be able to compare for a call."""

    caveat: str = ""
    """Why its results will not be compared, or may not be."""
    held: str = ""
    """Without fork, the key under which the call is kept."""
    batches: int = 0
    """After how many the check ended each pass over a loader, if it did."""


@dataclass(frozen=True)
class Site:
    """A call that hands objects to a pickler."""

    does: Behaviour
    label: str
    """The call, such as ``DataLoader``, ``Dataset.map`` or ``Pool.map``."""
    action: Literal["send", "hash", "copy", "inherit", "return", "none"]
    target: str
    """The start method or the cluster; where no process starts, the pickler's name or ``FILE``."""
    pickler: str = "pickle"
    """``pickle`` (classes and functions by name), ``dill``, ``cloudpickle`` or ``deepcopy``."""
    workers: int = 0
    fatal: bool = True
    """False where the library carries on after a failure, as ``map`` does with a random fingerprint."""
    owner: str = ""
    """An expression for the loader, pool or dataset, where it has one."""
    stack: tuple[Place, ...] = ()
    """The user's frames when it crossed, innermost first."""
    built_at: tuple[Place, ...] = ()
    """The user's frames when the loader was built, if that was seen."""
    rank: int | None = None
    started: bool = True
    """False for a loader that was only built, and for a bare check."""
    exact_owner: bool = False
    """True if ``owner`` gives the loader in the user's scope."""
    turn: int = -1
    """How many calls with this label came before it in the cell; -1 if that was not seen."""
    prospect: Prospect | None = None

    @property
    def callee(self) -> str:
        """The last word of the call, as it stands in the source."""
        return self.label.rpartition(".")[2]


@dataclass(frozen=True)
class Trial:
    """One site, and what was found there. With action ``inherit``, stages other than ``fork`` are predictions."""

    site: Site
    outcome: Outcome
    times: int = 1
    silenced: tuple[tuple[str, str], ...] = ()
    """The rule and the path of each finding whose culprits have been taken out."""
    epochs_watched: int = 0
    """In how many epochs the first items of a loader's real workers were recorded."""

    def is_error(self, culprit: Culprit) -> bool:
        """Whether the culprit is sure to fail the call, or to change its data, as it is configured."""
        if culprit.observation is not None:
            return culprit.observation.severity == "error"
        real = self.site.fatal and self.site.action != "inherit"
        return culprit.certain and (culprit.stage == "fork" or (real and culprit.stage in _FATAL_STAGES))

    def is_prediction(self, culprit: Culprit) -> bool:
        """Whether it matters only under another start method."""
        inherited = self.site.action == "inherit" and culprit.stage in ("dump", "load")
        return inherited or culprit.details.predicted

    @property
    def fails(self) -> bool:
        return any(map(self.is_error, self.outcome.culprits))

    @property
    def stops(self) -> bool:
        """Whether the call would fail, as opposed to run with other data."""
        foreseen = (culprit for culprit in self.outcome.culprits if culprit.observation is None)
        return any(self.is_error(culprit) and not culprit.details.goes_on for culprit in foreseen)


@dataclass(frozen=True)
class Problem:
    """Culprits with one cause, as a rule recognised them: what becomes one finding."""

    rule: str
    site: Site
    severity: Severity
    culprit: Culprit
    index: int
    """Of the blamed object in ``culprit.chain``."""
    others: tuple[tuple[Culprit, int], ...] = ()
    """The repeats, each with its blamed index."""
    elsewhere: bool = False

    @property
    def blamed(self) -> Thing:
        """The object that the user would recognise."""
        return self.culprit.chain[self.index]

    @property
    def holders(self) -> tuple[Thing, ...]:
        """The objects above the blamed one, from the argument down."""
        return self.culprit.chain[: self.index]

    def observed(self, kind: type[Seen]) -> Seen:
        """What the workers were seen to do, for a rule that knows which kind of observation that is."""
        observation = self.culprit.observation
        assert isinstance(observation, kind)
        return observation
