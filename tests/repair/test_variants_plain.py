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
        "name-lambda",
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
        "lift-definition",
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
        "move-definition",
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
    ),
    "a pool's own functions": (
        "send-by-value",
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
    ),
    "a pool that has forked": (
        "move-definition",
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
        "rebuild-attribute",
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
        "rebuild-attribute",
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
        ),
    ),
    "dict view": (
        "list-dict-view",
        Variant(
            "def counts(table):\n    return table.values()\n# %%\nresult = SPAWNED(sum, counts({'a': 2}))",
            2,
        ),
        Variant("# %%\nresult = SPAWNED(dict, {'a': 2}.items())", {"a": 2}, "list({'a': 2}.items())"),
    ),
    "list": (
        "list-iterator",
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
        "fresh-copy",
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
        ),
    ),
    "detach a method": (
        "detach-method",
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
        ),
    ),
    "method's name": (
        "make-method-findable",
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
        ),
    ),
    "context": (
        "use-workers-context",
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
            verified=False,
        ),
    ),
    "manager": (
        "use-manager",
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
            verified=False,
        ),
    ),
    "class from a call": (
        "name-wrapper",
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
    "a file that was run": (
        "send-by-value",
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
        "list-dict-view",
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
    ),
}


@variants(FIXES)
def test_one_click_repairs_it(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant)
