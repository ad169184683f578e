"""Notebooks as a user might write them."""

LOAD = "%load_ext ipython_pickleviz"

LOADER = [
    LOAD,
    """\
import sqlite3
import threading

import torch
from torch.utils.data import DataLoader, Dataset


class Reviews(Dataset):
    def __init__(self, path):
        self.db = sqlite3.connect(path)
        self.ids = list(range(1, 50_001))
        self.weights = torch.ones(50_000)
        self.cache = {"lock": threading.Lock(), "hits": 0}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with self.cache["lock"]:
            return self.db.execute("select ? * 10", (self.ids[index],)).fetchone()[0]


reviews = Reviews("reviews.db")""",
    """\
%%picklecheck
loader = DataLoader(reviews, batch_size=2, num_workers=2, multiprocessing_context="spawn")
print([batch.tolist() for batch in loader])""",
]

GENERATOR = [
    """\
import torch
from datasets import Dataset


def make_model():
    model = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    model.weight.fill_(3)
    return model


model = torch.jit.script(make_model())""",
    """\
def rows():
    for n in range(1, 4):
        yield {"y": model(torch.tensor([float(n)])).item()}""",
    LOAD,
    """\
%%picklecheck
print(list(Dataset.from_generator(rows)["y"]))""",
]

POOL = [
    LOAD,
    "def square(n):\n    return n * n",
    """\
%%picklecheck
import multiprocessing

with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.map(square, [1, 2, 3]))""",
]

TRAINED = [
    LOAD,
    """\
import threading

import torch
from torch.utils.data import DataLoader, Dataset, random_split


class Rows(Dataset):
    def __init__(self):
        self.lock, self.scale = threading.Lock(), 1

    def __len__(self):
        return 20

    def __getitem__(self, at):
        with self.lock:
            return torch.tensor([float(at * self.scale)])""",
    "rows = Rows()\ntrain, valid = random_split(rows, [16, 4])\nmodel = torch.nn.Linear(1, 1)",
    """\
rows.scale = 3
optimizer = torch.optim.SGD(model.parameters(), lr=0.0001)
for batch in DataLoader(train, batch_size=4):
    model(batch).sum().backward()
    optimizer.step()
weight, split = model.weight.item(), list(valid.indices)
plain = [batch.tolist() for batch in DataLoader(valid, batch_size=2)]""",
    """\
%%picklecheck
loader = DataLoader(valid, batch_size=2, num_workers=1, multiprocessing_context="spawn")
print([batch.tolist() for batch in loader] == plain, model.weight.item() == weight, valid.indices == split)""",
]
