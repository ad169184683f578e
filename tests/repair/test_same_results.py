"""Notebooks on which a careless edit would run, and give other results."""

import pytest

from tests.repair.harness import Variant, declined, prove_variant, variants

CONFIG = """
            class CFG:
                debug = {}
                size = 224
            # %%
            if CFG.debug:
                CFG.size = 4
            # %%
            def size():
                return CFG.size
            # %%
            result = SPAWNED(size)
            """

KEPT = {
    "a condition": (
        "move-definition",
        Variant(CONFIG.format(False), 224, "if CFG.debug:\n    CFG.size = 4", label="safe"),
        Variant(CONFIG.format(True), 4, label="safe"),
        Variant(
            """
            MODE = "double"
            if MODE == "double":
                def step(n):
                    return n * 2
            else:
                def step(n):
                    return n + 1
            # %%
            def work(n):
                return step(n)
            # %%
            result = SPAWNED(work, 5)
            """,
            10,
            label="safe",
        ),
    ),
    "a condition that a cached function reads": (
        "send-by-value",
        Variant(
            """
            import functools
            DEBUG, SIZE = False, 8
            if DEBUG:
                SIZE = 2
            @functools.cache
            def size():
                return SIZE
            def work():
                return size()
            # %%
            result = SPAWNED(work)
            """,
            8,
        ),
    ),
    "a loop's variable": (
        "send-by-value",
        Variant(
            """
            import multiprocessing
            size = 2
            class Crop:
                def __call__(self):
                    return size
            # %%
            result = []
            for stage in range(2):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    result.append(pool.apply(Crop()))
                size *= 2
            """,
            [2, 4],
        ),
    ),
    "what a function holds": (
        "send-by-value",
        Variant(
            """
            import multiprocessing
            job = {"cut": lambda: limit}
            # %%
            result = []
            for limit in (1, 2):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    result.append(pool.apply(job["cut"]))
            """,
            [1, 2],
        ),
        Variant(
            """
            def make(most):
                def cut(text):
                    return text[: cut.most]
                cut.most = most
                return cut
            # %%
            result = SPAWNED(make(1), "abc")
            """,
            "a",
            label="safe",
        ),
    ),
    "a header": (
        "rebuild-attribute",
        Variant(
            """
            # %% file lines.py
            class Lines:
                def __init__(self, path):
                    self.file = open(path)
                    self.columns = self.file.readline().strip().split(",")
                def read(self):
                    return self.file.read()
            # %% file table.csv
            a,b
            1,2
            # %%
            from lines import Lines
            lines = Lines("table.csv")
            # %%
            result = SPAWNED(lines.read)
            """,
            "1,2\n",
        ),
    ),
    "the right branch": (
        "list-iterator",
        Variant(
            """
            def tokens(n):
                return {"all": map(str, range(n)) if n < 2 else (str(i) for i in range(n))}
            # %%
            import concurrent.futures, multiprocessing
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                result = list(pool.submit(tokens, 2).result()["all"])
            """,
            ["0", "1"],
        ),
    ),
    "what cells have set": (
        "move-definition",
        Variant(
            """
            import csv
            csv.field_size_limit(500)
            # %%
            def limit():
                return csv.field_size_limit()
            # %%
            result = SPAWNED(limit)
            """,
            500,
        ),
        Variant(
            """
            try:
                import a_missing_package
                from a_missing_package import resize
                FAST = True
            except ImportError:
                FAST = False
                def resize(n):
                    return n * 2
            # %%
            def work(n):
                return [FAST, resize(n)]
            # %%
            result = SPAWNED(work, 2)
            """,
            [False, 4],
        ),
    ),
    "a value that a lambda reads later": (
        "send-by-value",
        Variant(
            """
            def keeping(test):
                return filter(test, [1, 2, 3])
            MOST = 20
            rows = keeping(lambda n: n <= MOST)
            # %%
            MOST = 2
            # %%
            result = SPAWNED(list, rows)
            """,
            [1, 2],
        ),
    ),
    "an added method": (
        "move-definition",
        Variant(
            """
            def add_to_class(cls):
                return lambda function: setattr(cls, function.__name__, function)
            class Data:
                def get(self):
                    return 0
            # %%
            @add_to_class(Data)
            def get(self):
                return 100
            def fetch(data):
                return data.get()
            # %%
            result = SPAWNED(fetch, Data())
            """,
            100,
            label="safe",
        ),
    ),
    "a subclass's setting": (
        "rebuild-attribute",
        Variant(
            """
            # %% file names.py
            import sqlite3
            class Store:
                def __init__(self, path):
                    self.db = sqlite3.connect(path)
            class Names(Store):
                def __init__(self, path):
                    super().__init__(path)
                    self.db.text_factory = lambda raw: raw.decode().upper()
                def first(self):
                    return self.db.execute("select 'a'").fetchone()[0]
            # %%
            from names import Names
            names = Names("names.db")
            # %%
            result = SPAWNED(names.first)
            """,
            "A",
        ),
    ),
    "a mode": (
        "make-inside-function",
        Variant(
            """
            import datasets, torch
            model = torch.jit.script(torch.nn.Dropout(1.0))
            for each in [model]:
                each.eval()
            def rows():
                yield {"y": model(torch.ones(1)).item()}
            # %%
            result = datasets.Dataset.from_generator(rows)[0]["y"]
            """,
            1.0,
        ),
    ),
}


@variants(KEPT)
def test_the_repair_keeps_it(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant)


REFUSED = {
    "HDF5 locks": """
        import h5py, joblib
        file = h5py.File("data.h5", "w")
        rows = file.create_dataset("rows", data=[1, 2])
        def first(at):
            return int(rows[at])
        # %%
        result = joblib.Parallel(2)(joblib.delayed(first)(at) for at in range(2))
        """,
    "cannot resume": """
        from torch.utils.data import IterableDataset
        from torchdata.stateful_dataloader import StatefulDataLoader
        class Stream(IterableDataset):
            rows = None
            def __iter__(self):
                self.rows = (n for n in range(4))
                yield from self.rows
            def state_dict(self):
                return {"rows": self.rows}
            def load_state_dict(self, state):
                self.rows = state["rows"]
        # %%
        result = list(StatefulDataLoader(Stream(), num_workers=1, multiprocessing_context="fork"))
        """,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_where_every_edit_would_be_wrong_it_says_why(kernel, reason):
    assert reason.lower() in declined(kernel, REFUSED[reason]).lower()
