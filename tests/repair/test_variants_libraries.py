"""Each fix on differently written notebooks that use torch, datasets and other libraries."""

from tests.repair.harness import Variant, prove_variant, variants

FORKED = """
            import torch
            from torch.utils.data import DataLoader, IterableDataset
            def load(data, **options):
                return DataLoader(data, None, num_workers=1, multiprocessing_context="fork", timeout=120, **options)"""
MAPPED = """
            from datasets import Dataset
            data = Dataset.from_dict({"w": ["ab"]})"""
SETTINGS = """
            # %% file tuning.py
            GAIN = 1
            OFFSET = 0
            class Rows:
                def __len__(self):
                    return 1
                def __getitem__(self, index):
                    return GAIN + OFFSET
            def scaled(value):
                return value * GAIN
            def shift(worker_id):
                global OFFSET
                OFFSET = 100
            # %%
            import tuning
            from torch.utils.data import DataLoader"""
SPAWN = 'batch_size=None, num_workers=1, multiprocessing_context="spawn"'

FIXES = {
    "plain items": (
        "return-plain-data",
        Variant(
            f"""{FORKED}
            import sqlite3
            class Rows(IterableDataset):
                def __iter__(self):
                    db = sqlite3.connect(":memory:")
                    db.row_factory = sqlite3.Row
                    for row in db.execute("select 1 as n"):
                        yield row
            # %%
            result = [row["n"] for row in load(Rows(), collate_fn=lambda row: row)]
            """,
            [1],
            "yield dict(row)",
        ),
        Variant(
            f"""{FORKED}
            import h5py
            with h5py.File("d.h5", "w") as out:
                out["x"] = [1, 2]
            class Parts(IterableDataset):
                def __iter__(self):
                    yield {{"x": h5py.File("d.h5")["x"]}}
            # %%
            result = [row["x"][:].tolist() for row in load(Parts())]
            """,
            [[1, 2]],
            '["x"][()]',
        ),
    ),
    "fork": (
        "rebuild-attribute",
        Variant(
            f"""{FORKED}
            open("t.txt", "w").write("a")
            class Lines(IterableDataset):
                def __init__(self, file):
                    self.file = file
                def __iter__(self):
                    yield self.file.read()
            # %%
            loader = load(Lines(open("t.txt")))
            result = [*loader, *loader]
            """,
            ["a", "a"],
        ),
        Variant(
            f"""{FORKED}
            from dataclasses import dataclass, field
            open("t.txt", "w").write("c")
            @dataclass
            class Shards(IterableDataset):
                paths: list
                files: dict = field(init=False, repr=False)
                def __post_init__(self):
                    self.files = {{path: open(path) for path in self.paths}}
                def __iter__(self):
                    return (file.read() for file in self.files.values())
            # %%
            loader = load(Shards(["t.txt"]))
            result = [*loader, *loader]
            """,
            ["c", "c"],
        ),
    ),
    "a global under fork": (
        "make-inside-function",
        Variant(
            f"""{FORKED}
            open("t.txt", "w").write("b")
            corpus = open("t.txt")
            class Lines(IterableDataset):
                def __iter__(self):
                    yield corpus.read()
            # %%
            loader = load(Lines())
            result = [*loader, *loader]
            """,
            ["b", "b"],
        ),
    ),
    "only the values": (
        "bind-only-values",
        Variant(
            f"""{MAPPED}
            import sqlite3
            class Module:
                def __init__(self, step):
                    self.step, self.db = step, sqlite3.connect(":memory:")
                def prepare(self, data):
                    return data.map(lambda row: {{"w": self.step(row["w"])}})
            # %%
            result = Module(str.upper).prepare(data)[0]["w"]
            """,
            "AB",
            "step=self.step",
        ),
    ),
    "unstable": (
        "make-inside-function",
        Variant(
            f"""{MAPPED}
            import time
            began = time.time()
            def upper(row):
                print(time.time() - began)
                return {{"w": row["w"].upper()}}
            # %%
            result = data.map(upper)[0]["w"]
            """,
            "AB",
        ),
    ),
    "compile inside": (
        "make-inside-function",
        Variant(
            f"""{MAPPED}
            from openai import OpenAI
            client = OpenAI(api_key="unused", base_url="http://127.0.0.1:9")
            def rows():
                yield {{"key": client.api_key}}  # no request is made
            # %%
            result = Dataset.from_generator(rows)[0]["key"]
            """,
            "unused",
            "def rows():\n    client = OpenAI(",
        ),
    ),
}
SPAWNING = {
    "module state": (
        "set-in-workers",
        Variant(
            f"""{SETTINGS}
            tuning.GAIN = 5
            # %%
            result = list(DataLoader(tuning.Rows(), {SPAWN}))
            """,
            [5],
        ),
    ),
    "torch generator": (
        "rebuild-attribute",
        Variant(
            f"""
            # %% file noisy.py
            import torch
            class Noisy:
                def __init__(self, seed):
                    self.rng = torch.Generator().manual_seed(seed)
                def __len__(self):
                    return 1
                def __getitem__(self, index):
                    return torch.rand(1, generator=self.rng).item()
            # %%
            from noisy import Noisy
            from torch.utils.data import DataLoader
            data = Noisy(1)
            data[0]
            # %%
            result = list(DataLoader(data, {SPAWN})) == [data[0]]
            """,
            True,
            "get_state()",
        ),
        Variant(
            f"""
            import torch
            from dataclasses import dataclass
            @dataclass
            class Jitter:
                rng: torch.Generator = None
                def __call__(self, n):
                    return n + torch.rand(1, generator=self.rng).item()
            jitter = Jitter(torch.Generator())
            # %%
            result = list(torch.utils.data.DataLoader([1], collate_fn=jitter, {SPAWN})) == [jitter(1)]
            """,
            True,
        ),
    ),
}
CHOICES = """
            # %% file choices.py
            from dataclasses import dataclass
            from enum import Enum
            Side = Enum("Choices", "left right")
            @dataclass
            class Options:
                side: Side = Side.left
            class Task:
                def __init__(self, config):
                    self.config = config
                def side(self):
                    return getattr(self.config.side, "name", self.config.side)
            def read(config):
                return getattr(config.task.side, "name", config.task.side)
            # %%
            import omegaconf
            from choices import *"""
ALTERNATIVES = {
    "module state": (
        "set-in-workers",
        Variant(
            f"""{SETTINGS}
            setattr(tuning, "GAIN", 3)
            def make_loader():
                return DataLoader([2], collate_fn=tuning.scaled, {SPAWN})
            # %%
            result = list(make_loader())
            """,
            [6],
        ),
        Variant(
            f"""{SETTINGS}
            from tuning import Rows, shift
            tuning.GAIN += 1
            # %%
            loader = DataLoader(Rows(), worker_init_fn=shift, {SPAWN})
            result = [row for row in loader]
            """,
            [102],
        ),
    ),
    "plain config": (
        "plain-config",
        Variant(
            f"""{CHOICES}
            from omegaconf import OmegaConf
            options = OmegaConf.structured(Options(Side.right))
            task = Task(options)
            # %%
            result = SPAWNED(task.side)
            """,
            "right",
        ),
        Variant(
            f"""{CHOICES}
            from functools import partial
            def build():
                whole = omegaconf.OmegaConf.create({{"task": Options()}})
                return partial(read, config=whole)
            job = build()
            # %%
            result = SPAWNED(job)
            """,
            "left",
        ),
    ),
}


@variants(FIXES)
def test_one_click_repairs_it(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant)


@variants(SPAWNING)
def test_one_click_repairs_a_spawning_loader(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant)


@variants(ALTERNATIVES)
def test_an_alternative_repairs_it_too(kernel, fix_id, variant):
    prove_variant(kernel, fix_id, variant, alternative=True)
