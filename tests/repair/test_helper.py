"""The helper file by itself, with real workers. A program that is read from stdin has no file, like a notebook."""

import multiprocessing.reduction
import subprocess
import sys
import textwrap

import cloudpickle
import pytest

from ipython_pickleviz.helper.share_with_workers import share_with_workers
from ipython_pickleviz.repair.edits.share import FILE, helper_as_cell, helper_text

IMPORT = "from share_with_workers import share_with_workers\n"
SAME_IN_A_WORKER = """
import concurrent.futures, multiprocessing
SPAWN = multiprocessing.get_context("spawn")
def require_same(*functions):
    share_with_workers(*(function.__name__ for function in functions))
    with concurrent.futures.ProcessPoolExecutor(1, SPAWN) as pool:
        for function in functions:
            theirs, ours = pool.submit(function).result(), function()
            assert theirs == ours, (function.__name__, theirs, ours)
"""
DEFINITIONS = """
import collections, dataclasses, decimal, enum, functools, sys, threading, typing
reduction = "mean"  # the helper imports a module of this name
T = typing.TypeVar("T")
Label = typing.NewType("Label", int)

class Point(typing.NamedTuple):
    x: Label
    y: "float" = 2.0
    def norm(self): return self.x + self.y
class Named(Point):
    def twice(self): return 2 * self.x
Pair = typing.NamedTuple("Pair", [("a", int), ("b", str)])
Plain = collections.namedtuple("Plain", "a b", defaults=[1])
class Row(typing.TypedDict, total=False):
    text: str
if sys.version_info >= (3, 11):
    class Box(typing.NamedTuple, typing.Generic[T]):
        item: T
else:
    Box = collections.namedtuple("Box", "item")
def tuples():
    hints = typing.get_type_hints(Point)
    return (Point(1), Point(1)._replace(y=3).norm(), Named(2).twice(), Pair(1, "b"), Plain(0), Box(1), Row(text="a"),
            Point._field_defaults, hints["y"], hints["x"].__supertype__, typing.get_type_hints(Row), Row.__total__)

class Split(enum.Enum):
    TRAIN = ("train", 8)
    VALID = ("valid", 2)
    DEV = ("valid", 2)
    def __init__(self, folder, size): self.folder, self.size = folder, size
    @property
    def path(self): return f"data/{self.folder}"
    def weight(self): return WEIGHTS[self]
    @classmethod
    def _missing_(cls, value): return cls.TRAIN
WEIGHTS = {Split.TRAIN: 1, Split.VALID: 3}
Split.TRAIN.following = Split.VALID
class Labelled(int, enum.Enum):
    def __new__(cls, value, label):
        member = int.__new__(cls, value * 10)
        member._value_, member.label = value, label
        return member
class Animal(Labelled):
    CAT = 1, "cat"
class Stage(str, enum.Enum):
    FIT = "fit"
class Mode(enum.IntFlag):
    NONE, READ, WRITE, BOTH = 0, 1, 2, 3
class Size(tuple, enum.Enum):
    SMALL = 2, 3
class Rate(decimal.Decimal, enum.Enum):
    HALF = "0.5"
class Level(enum.Enum):
    LOW, HIGH = enum.auto(), [2]
def enums():
    return (Split.TRAIN.size, Split["DEV"].path, Split.DEV.weight(), Split("other"), Split.TRAIN.following, list(Split),
            Animal(1).label, Animal.CAT + 1, Stage.FIT.upper(), Stage("fit"), Mode(3).name, Mode.READ | Mode.WRITE,
            ~Mode.READ, Mode["NONE"], Size.SMALL[1], Rate.HALF * 2, Level([2]), repr(Level.LOW), str(Mode.BOTH))

def scale(): return 3
class Config:
    class Kind(enum.Enum):
        A = 1
    def size(self): return scale(), Other.Inner
kind = Config.Kind.A
class Trainer:
    lock = threading.Lock()
    class Options:
        class Phase(enum.Enum):
            FIT = 1
            def next(self): return self
phase = Trainer.Options.Phase.FIT
def nested(): return kind, phase.next(), eval("Config")().size()
class Other:
    class Inner: ...

@dataclasses.dataclass(slots=True, frozen=True)
class Settings:
    size: int = 1
    splits: list[Split] = dataclasses.field(default_factory=list)
class Cached:
    @functools.cached_property
    def value(self): return cached(2)
@functools.lru_cache(8)
def cached(n: int) -> int: return n + 1
def classes():
    return (Settings(), hasattr(Settings(), "__dict__"), typing.get_type_hints(Settings), Cached().value,
            typing.get_type_hints(cached), reduction)

class Counting(type):
    made = []
    def __new__(cls, name, bases, namespace, **options):
        Counting.made.append(name)
        return super().__new__(cls, name, bases, namespace, **options)
class Step(metaclass=Counting):
    labels = []
    def __init_subclass__(cls, *, label): Step.labels.append(label)
class Crop(Step, label="crop"):
    @classmethod
    def check(cls): return cls.__name__
Crop.validators = [Crop.check]  # as pydantic keeps them
def hooks(): return Crop.validators[0](), Step.labels, Counting.made, "__init_subclass__" in vars(Step)

@functools.singledispatch
def describe(value): return "any"
describe.register(int, lambda value: "int")
def make_counter():
    count = 0
    def add():
        nonlocal count
        count += 1
    return add, lambda: count
add, total = make_counter()
def closures():
    before = total()
    add()
    return total() - before, describe(1), describe("a")

require_same(tuples, enums, nested, classes, hooks, closures)
"""


def run(folder, *parts):
    (folder / FILE).write_text(helper_text(), "utf-8")
    program = "\n".join(map(textwrap.dedent, parts))
    command = [sys.executable, "-c", "exec(__import__('sys').stdin.read())"]
    done = subprocess.run(command, input=program, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("helper", [IMPORT, helper_as_cell()], ids=["imported", "pasted"])
def test_definitions_are_the_same_in_a_worker(tmp_path, helper):
    run(tmp_path, helper, SAME_IN_A_WORKER, DEFINITIONS)


@pytest.mark.parametrize("method", ["spawn", "fork"] if sys.platform == "linux" else ["spawn"])
def test_a_worker_hands_everything_down_to_its_own_workers_without_the_file(tmp_path, method):
    program = f"""
    import csv, enum, multiprocessing, os
    SPAWN = multiprocessing.get_context("spawn")
    class Split(enum.Enum):
        TRAIN = "train", 8
        def __init__(self, folder, size): self.size = size
    log, calls, LIMIT = None, SPAWN.Value("i", 0), 5
    def work(split):
        calls.value += 1
        return split, split.size, eval("LIMIT"), csv.field_size_limit()
    def job(answers):
        global log
        log = open(os.devnull)  # so `job` itself cannot be sent any further
        with SPAWN.Pool(1) as pool:
            answers.put(pool.apply_async(work, [Split.TRAIN]).get(100))
    os.remove("{FILE}")
    share_with_workers("LIMIT", setup=lambda: csv.field_size_limit(77))
    answers = SPAWN.Queue()
    multiprocessing.get_context({method!r}).Process(target=job, args=[answers]).start()
    split, *rest = answers.get(timeout=120)
    print(split is Split.TRAIN, *rest, calls.value)
    """
    assert run(tmp_path, IMPORT, program) == "True 8 5 77 1"


def test_an_enum_that_has_no_name_stays_one_class_from_task_to_task(tmp_path):
    program = """
    import enum
    Mode = enum.Enum("Choices", "A B")
    def is_a(mode): return mode is Mode.A
    share_with_workers("is_a")
    with concurrent.futures.ProcessPoolExecutor(1, SPAWN) as pool:
        print(*pool.map(is_a, [Mode.A, Mode.B, Mode.A]))
    """
    assert run(tmp_path, IMPORT, SAME_IN_A_WORKER, program) == "True False True"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_only_a_type_checker_imports(tmp_path):
    program = """
    import annotationlib, dataclasses, functools, threading, typing
    if typing.TYPE_CHECKING:
        from torch import Tensor
    lock = threading.Lock()  # no annotation may drag the other globals along
    @dataclasses.dataclass
    class Batch:
        images: Tensor
        masks: list[Tensor] | None = None
        size: int = 1
        def first(self, default: Tensor = 5, *, at: int = 0) -> Tensor: return self.images[at] + default
    class Pair(typing.NamedTuple):
        left: Tensor
    class Row(typing.TypedDict):
        image: Tensor
    type Tree = int | list[Tree]
    type Images[T] = dict[T, Tensor]
    class Node:
        children: list[Node]
    class Forest:
        tree: Tree
        images: Images[str]
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args): return function(*args)
        return wrapper
    @logged
    def double(x: Tensor, times: int = 2) -> Tensor: return x * times
    def annotated():
        names = [list(annotationlib.get_annotations(it, format=annotationlib.Format.FORWARDREF))
                 for it in (Batch, Pair, Row, double, Forest)]
        return Batch([1]).first(), Batch([2]), Pair(1), double(2), names, typing.get_type_hints(Node)
    require_same(annotated)
    """
    run(tmp_path, IMPORT, SAME_IN_A_WORKER, program)


def patched():
    return multiprocessing.reduction.dump, vars(multiprocessing.reduction.ForkingPickler)["dumps"]


def test_it_can_be_switched_off_however_often_it_was_called():
    before = patched()
    share_with_workers()
    share_with_workers("again")
    try:
        assert multiprocessing.reduction.ForkingPickler.dumps(lambda: 1)
    finally:
        share_with_workers(enabled=False)
    assert patched() == before
    share_with_workers(enabled=False)
    assert patched() == before
    with pytest.raises(TypeError, match="names in quotes"):
        share_with_workers(patched)


@pytest.mark.parametrize(
    ("owner", "name", "said"),
    [
        (cloudpickle.Pickler, "_dispatch_table", "`cloudpickle.Pickler._dispatch_table` is missing"),
        (multiprocessing.reduction.ForkingPickler, "_extra_reducers", "ForkingPickler._extra_reducers` is missing"),
        (cloudpickle.Pickler, "__init__", "pickler has changed .*globals_ref"),
    ],
)
def test_a_private_name_that_is_gone_is_named_and_nothing_is_patched(monkeypatch, owner, name, said):
    before = patched()
    monkeypatch.delattr(owner, name)
    with pytest.raises(RuntimeError, match=f"does not work on Python .* with cloudpickle .*{said}"):
        share_with_workers()
    assert patched() == before
