"""Datasets that real workers import."""

import os
import threading

from torch.utils.data import Dataset, IterableDataset

from tests.support.samples import Span


class Rows(Dataset):
    def __init__(self, **held):
        vars(self).update(held)

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index


class BadAt(Rows):
    """One item holds a lock, or with `loads` something that cannot be rebuilt."""

    loads = False

    def __getitem__(self, index):
        bad = Span(1, 2) if self.loads else threading.Lock()
        return {"id": index, "meta": {"extra": bad if index == self.bad else None}}


class Stream(IterableDataset):
    def __iter__(self):
        yield from ({"n": n, "words": (word for word in "ab") if n == 3 else []} for n in range(5))


class Stateful(Rows):
    def state_dict(self):
        return {"lock": threading.Lock()}

    def load_state_dict(self, state):
        pass


class Counted:
    """Leaves a mark each time that it is pickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        with open(self.path, "a") as file:
            file.write("x")
        return Counted, (self.path,)


class Marks(Rows):
    def __getitem__(self, index):
        return Counted(self.path)


class Noisy(Rows):
    def __getitem__(self, index):
        import random

        import numpy
        import torch

        return torch.tensor([index, random.random(), numpy.random.rand(), torch.rand(()).item()])


class Embedded(Rows):
    def __getitem__(self, index):
        return {"x": self.weights * index}


class Dies(Rows):
    def __getitem__(self, index):
        os._exit(7)


class Cloning(Rows):
    def __getstate__(self):
        return {"weights": self.weights.clone()}


def keep(batch):
    return batch
