"""Each fix on differently written notebooks that need only the standard library."""

from tests.repair.harness import Variant, prove_variant, variants

READER = """
        # %% file reader.py
        class Reader:
            def __init__(self, source):
                self.source = source
            def read(self):
                return list(self.source)
        # %%"""
SAMPLER = """
        # %% file site-packages/batching.py
        class Sampler:
            def __init__(self, rows):
                self.rows, self.running = rows, None
            def __iter__(self):
                self.running = (row for row in self.rows)
                return self.running
        class Wrapper:
            def __init__(self, sampler):
                self.sampler = sampler
            def __iter__(self):
                return iter(self.sampler)
        # %%
        import os, sys
        sys.path.append(os.path.abspath("site-packages"))
        from batching import Sampler, Wrapper"""

FIXES = {
    "defaultdict": (
        "Turn the lambda",
        Variant(
            """
            import collections
            UNKNOWN = 1
            ids = collections.defaultdict(lambda: UNKNOWN, a=5)
            # %%
            result = SPAWNED(ids.__getitem__, "z")
            """,
            1,
            "def default_value():",
        ),
        Variant(
            """
            from collections import defaultdict
            tree = lambda: defaultdict(tree)
            index = tree()
            def depth(index):
                return len(index["a"]["b"])
            # %%
            result = SPAWNED(depth, index)
            """,
            0,
            "def tree():",
        ),
        Variant(
            """
            from collections import defaultdict
            from dataclasses import dataclass, field
            @dataclass
            class Counts:
                seen: dict = field(default_factory=lambda: defaultdict(lambda: 0.5))
                def get(self):
                    return self.seen["x"]
            # %%
            result = SPAWNED(Counts().get)
            """,
            0.5,
            "partial(float, 0.5)",
        ),
    ),
    "local class": (
        "at the top level",
        Variant(
            """
            from dataclasses import dataclass
            def load(factor):
                @dataclass(frozen=True)
                class Row:
                    n: int
                    def scaled(self):
                        return self.n * factor
                return Row(2)
            # %%
            result = SPAWNED(load(3).scaled)
            """,
            6,
            "Row(2, factor=factor)",
        ),
    ),
    "module": (
        "by value|into a module",
        Variant(
            """
            import pathlib
            open("n.txt", "w").write("7")
            class Box:
                @property
                def size(self):
                    return self._size
                @size.setter
                def size(self, path):
                    self._size = pathlib.Path(path).read_text()
            box = Box()
            box.size = "n.txt"
            # %%
            result = SPAWNED(getattr, box, "size")
            """,
            "7",
            "box = Box()",
        ),
        Variant(
            """
            import multiprocessing
            base = None
            def set_up(value):
                global base
                base = value
            def work(n):
                return base + n
            # %%
            with multiprocessing.get_context("spawn").Pool(1, set_up, (10,)) as pool:
                result = pool.map(work, [1])
            """,
            [11],
            rounds=2,
        ),
        Variant(
            """
            import multiprocessing
            # %%
            pool = multiprocessing.get_context("fork").Pool(1)
            def late(n):
                return n + 1
            result = pool.map(late, [1])
            pool.terminate()
            """,
            [2],
        ),
    ),
    "passed in": (
        "again in each worker",
        Variant(
            f"""{READER}
        import csv
        from reader import Reader
        open("t.csv", "w").write("n\\n1\\n")
        handle = open("t.csv", newline="")
        rows = Reader(csv.DictReader(handle))
        # %%
        result = SPAWNED(rows.read)
        """,
            [{"n": "1"}],
            "make_source=make_source",
        ),
        Variant(
            f"""{READER}
        import gzip
        from reader import Reader
        for name in "ab":
            with gzip.open(name, "wt") as out:
                out.write(name)
        def build(path):
            return Reader(gzip.open(path, "rt"))
        def each(readers):
            return [reader.read() for reader in readers]
        # %%
        result = SPAWNED(each, [build("a"), build("b")])
        """,
            [["a"], ["b"]],
            'partial(gzip.open, path, "rt")',
        ),
        Variant(
            """
            open("t.txt", "w").write("header\\nrow\\n")
            class Lines:
                def __init__(self, name, file=None):
                    self.file = file
                def read(self):
                    return self.file.read()
            file = open("t.txt")
            next(file)
            lines = Lines("t", file=file)
            # %%
            result = SPAWNED(lines.read)
            """,
            "row\n",
            "    next(file)\n",
        ),
    ),
    "made again": (
        "again in each worker",
        Variant(
            """
            from functools import lru_cache
            class Squares:
                def __init__(self, size=8):
                    self.load = lru_cache(maxsize=size)(self._load)
                def _load(self, n):
                    return n * n
                def get(self, n):
                    return self.load(n)
            # %%
            result = SPAWNED(Squares().get, 3)
            """,
            9,
        ),
        Variant(
            """
            import weakref
            class Node:
                def __init__(self, parent=None):
                    self.parent = weakref.ref(parent) if parent else None
            def linked(nodes):
                return nodes[0].parent, nodes[1].parent() is nodes[0]
            root = Node()
            nodes = [root, Node(root)]
            # %%
            result = SPAWNED(linked, nodes)
            """,
            (None, True),
            "if self.parent is not None:",
        ),
        Variant(
            """
            import ctypes, re, sys
            class Native:
                def __init__(self, names, out=sys.stdout):
                    library = ctypes.PyDLL(None)
                    self.ready = library.Py_IsInitialized
                    self.matches = [re.match(r"\\d", name) for name in names]
                    self.out = out
                def run(self):
                    return self.ready(), self.matches[0].group(), self.out is sys.stdout
            # %%
            result = SPAWNED(Native(["4a"]).run)
            """,
            (1, "4", True),
            verified=False,
        ),
    ),
    "dict view": (
        "Keep a list",
        Variant("labels = {'a': 1}\nnames = labels.keys()\n# %%\nresult = SPAWNED(sorted, names)", ["a"]),
        Variant(
            "def counts(table):\n    return table.values()\n# %%\nresult = SPAWNED(sum, counts({'a': 2}))",
            2,
        ),
        Variant("# %%\nresult = SPAWNED(dict, {'a': 2}.items())", {"a": 2}, "list({'a': 2}.items())"),
    ),
    "list": (
        "generator into a list",
        Variant(
            """
            # %% file mixing.py
            def read(n):
                yield from range(n)
            class Mixed:
                def __init__(self, stream):
                    self.streams = [enumerate(one) for one in stream]
                def take(self):
                    return list(self.streams[0])
            # %%
            from mixing import *
            # %%
            result = SPAWNED(Mixed([read(2)]).take)
            """,
            [(0, 0), (1, 1)],
        ),
    ),
    "fresh sampler": (
        "fresh",
        Variant(
            f"""{SAMPLER}
        sampler = Sampler([1, 2])
        # %%
        first = next(iter(sampler))
        # %%
        result = SPAWNED(list, sampler)
        """,
            [1, 2],
            "# a fresh one for the workers",
            verified=False,
        ),
        Variant(
            f"""{SAMPLER}
        rows = [3, 4]
        batches = Sampler(rows=rows)
        for batch in batches:
            break
        # %%
        data = Wrapper(batches)
        result = SPAWNED(list, data)
        """,
            [3, 4],
            verified=False,
        ),
        Variant(
            f"""{SAMPLER}
        sampler = Sampler([5, 6])
        data = Wrapper(sampler)
        # %%
        print([row for row in sampler])
        # %%
        result = SPAWNED(list, data)
        """,
            [5, 6],
            "copy.deepcopy(sampler)",
            remakes=True,
            verified=False,
        ),
    ),
    "detach a method": (
        "Detach",
        Variant(
            """
            import multiprocessing
            class Runner:
                def __init__(self):
                    self.pool, self.power = multiprocessing.get_context("fork").Pool(1), 2
                def work(self, n):
                    return n**self.power
                def run(self):
                    with self.pool:
                        return self.pool.map(self.work, [3])
            # %%
            result = Runner().run()
            """,
            [9],
            "partial(_work, self.power)",
            verified=False,
        ),
        Variant(
            """
            import sqlite3
            from dataclasses import dataclass
            @dataclass
            class Settings:
                pad: int = 0
            class DataModule:
                def __init__(self, settings):
                    self.settings, self.db = settings, sqlite3.connect(":memory:")
                def collate(self, *rows):
                    return [*rows, self.settings.pad]
            module = DataModule(Settings())
            # %%
            result = SPAWNED(module.collate, 1, 2)
            """,
            [1, 2, 0],
            verified=False,
        ),
    ),
    "method's name": (
        "Rename|Bind",
        Variant(
            """
            # %% file batcher.py
            class Batcher:
                def __collate(self, n):
                    return n + 1
                def collate_fn(self):
                    return self.__collate
            # %%
            from batcher import Batcher
            # %%
            result = SPAWNED(Batcher().collate_fn(), 1)
            """,
            2,
            "def _collate(self, n):",
        ),
        Variant(
            """
            # %% file patches.py
            def doubled(self):
                return 2 * self.n
            # %%
            import types
            from patches import doubled
            box = types.SimpleNamespace(n=4)
            get = types.MethodType(doubled, box)
            # %%
            result = SPAWNED(get)
            """,
            8,
            "partial(doubled, box)",
            remakes=True,
            verified=False,
        ),
        Variant(
            """
            # %% file patches.py
            def doubled(self):
                return 2 * self.n
            # %%
            import argparse, patches
            options = argparse.Namespace(n=2)
            options.get = patches.doubled.__get__(options)
            # %%
            result = SPAWNED(options.get)
            """,
            4,
            remakes=True,
            verified=False,
        ),
    ),
    "context": (
        "workers' context",
        Variant(
            """
            # %% file jobs.py
            def run(out):
                out.put(1)
            # %%
            import multiprocessing, jobs
            out = multiprocessing.get_context("fork").Queue()
            # %%
            worker = multiprocessing.get_context("spawn").Process(target=jobs.run, args=(out,))
            worker.start()
            result = out.get(timeout=120)
            """,
            1,
            remakes=True,
        ),
        Variant(
            """
            # %% file jobs.py
            from multiprocessing import get_context
            FORKING = get_context("fork")
            class Counter:
                def __init__(self):
                    self.total = FORKING.Array("i", 1)
                def bump(self):
                    self.total[0] += 1
            # %%
            import multiprocessing as mp
            from jobs import Counter
            counter = Counter()
            # %%
            worker = mp.get_context("spawn").Process(target=counter.bump)
            worker.start()
            worker.join()
            result = counter.total[0]
            """,
            1,
        ),
    ),
    "manager": (
        "Let a manager",
        Variant(
            """
            import multiprocessing as mp
            def bump(counter):
                counter.value += 1
            counter = mp.Value("i", 1)
            # %%
            result = SPAWNED(bump, counter)
            result = counter.value
            """,
            2,
        ),
        Variant(
            """
            from functools import partial
            from multiprocessing import Lock, get_context
            def guarded(lock, n):
                with lock:
                    return n
            # %%
            with get_context("fork").Pool(1) as pool:
                result = pool.map(partial(guarded, Lock()), [1])
            """,
            [1],
        ),
    ),
    "class from a call": (
        "Make the (class|wrapper) once|wrapper go by",
        Variant(
            """
            # %% file kinds.py
            class Base:
                def get(self):
                    return self.factor
            def variant(name, factor):
                return type(name, (Base,), {"factor": factor})
            # %%
            from kinds import variant
            thing = variant("Triple", 3)()
            # %%
            result = SPAWNED(thing.get)
            """,
            3,
            "thing = Triple()",
        ),
        Variant(
            """
            # %% file sums.py
            def double(n):
                return 2 * n
            # %%
            import functools, sums
            cached = functools.cache(sums.double)
            # %%
            result = SPAWNED(cached, 2)
            """,
            4,
        ),
        Variant(
            """
            # %% file sums.py
            def double(n):
                return 2 * n
            # %%
            from functools import lru_cache
            from sums import double
            # %%
            result = SPAWNED(lru_cache(8)(double), 3)
            """,
            6,
            "wrapped_double",
        ),
    ),
    "order of loading": (
        "before its items|first|without its `__setattr__`|__reduce__",
        Variant(
            """
            # %% file caches.py
            from collections import OrderedDict
            class Recent(OrderedDict):
                def __init__(self, capacity):
                    super().__init__()
                    self.capacity = capacity
                def __setitem__(self, key, value):
                    super().__setitem__(key, value)
                    if len(self) > self.capacity:
                        self.popitem(last=False)
            class Tags(set):
                def __init__(self, owner, items):
                    super().__init__(items)
                    self.owner = owner
            def look(recent, tags):
                return dict(recent), recent.capacity, list(tags), tags.owner
            # %%
            import caches
            recent = caches.Recent(2)
            recent["a"] = 1
            # %%
            result = SPAWNED(caches.look, recent, caches.Tags("me", [3]))
            """,
            ({"a": 1}, 2, [3], "me"),
        ),
        Variant(
            """
            # %% file graphs.py
            class Node:
                def __init__(self, name):
                    self.name, self.near = name, set()
                def __hash__(self):
                    return hash(self.name)
                def names(self):
                    return [node.name for node in self.near]
            # %%
            from graphs import Node
            a, b = Node("a"), Node("b")
            a.near.add(b)
            b.near.add(a)
            # %%
            result = SPAWNED(a.names)
            """,
            ["b"],
        ),
        Variant(
            """
            # %% file points.py
            class Point:
                __slots__ = ("x",)
                def __init__(self, x):
                    object.__setattr__(self, "x", x)
                def __setattr__(self, name, value):
                    raise AttributeError("read-only")
            # %%
            from points import Point
            # %%
            result = SPAWNED(getattr, Point(1), "x")
            """,
            1,
        ),
        Variant(
            """
            # %% file scales.py
            class Scale:
                def __init__(self, unit, factor):
                    self.unit, self._factor = unit, factor
                def __reduce__(self):
                    return Scale, (self.unit,)
            # %%
            from scales import Scale
            # %%
            result = SPAWNED(getattr, Scale("m", 2), "_factor")
            """,
            2,
            "(self.unit, self._factor)",
        ),
    ),
    "loaded files": (
        "after reloading|own name",
        Variant(
            """
            # %% file boxes.py
            class Box:
                n = 1
            # %%
            import importlib, boxes
            from boxes import Box
            box = Box()
            # %%
            importlib.reload(boxes)
            # %%
            result = SPAWNED(getattr, box, "n")
            """,
            1,
            "reload(boxes)\nfrom boxes import Box\nbox = Box()",
            label="safe",
            verified=False,
        ),
        Variant(
            """
            # %% file plugins/my-step.py
            def step(n):
                return n + 1
            # %%
            from importlib.util import module_from_spec, spec_from_file_location
            spec = spec_from_file_location("plugin", "plugins/my-step.py")
            plugin = module_from_spec(spec)
            spec.loader.exec_module(plugin)
            # %%
            result = SPAWNED(plugin.step, 1)
            """,
            2,
            label="safe",
        ),
    ),
    "a file that was run": (
        "by value",
        Variant(
            """
            # %% file shared_code.py
            class Box:
                n = 3
            # %%
            %run shared_code.py
            # %%
            result = SPAWNED(getattr, Box(), "n")
            """,
            3,
            "%run shared_code.py",
            label="safe",
        ),
    ),
    "a pool's results": (
        "Collect|Keep a list|plain data",
        Variant(
            """
            import multiprocessing
            def upto(n):
                yield from range(n)
            # %%
            with multiprocessing.get_context("fork").Pool(1) as pool:
                result = [list(part) for part in pool.map(upto, [1, 2])]
            """,
            [[0], [0, 1]],
        ),
        Variant(
            """
            # %% file counting.py
            def count(word):
                return {"letters": dict.fromkeys(word).keys()}
            # %%
            import counting
            # %%
            result = SPAWNED(counting.count, "aab")
            """,
            {"letters": ["a", "b"]},
        ),
        Variant(
            """
            # %% file heads.py
            def head(data):
                return memoryview(data)[:1]
            # %%
            from heads import head
            # %%
            result = SPAWNED(head, b"ab")
            """,
            b"a",
        ),
    ),
}


@variants(FIXES)
def test_one_click_repairs_it(shared_kernel, title, variant):
    prove_variant(shared_kernel, title, variant)
