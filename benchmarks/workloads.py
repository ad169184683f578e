"""The objects that are checked, in a module that a worker can import."""

from __future__ import annotations

import threading
from types import SimpleNamespace
from typing import Any


class Record:
    def __init__(self, index: int) -> None:
        self.id, self.text, self.score = index, f"row {index}", index / 2


class HookedRecord(Record):
    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


class UnloadableError(Exception):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)


class Corpus:
    """A dataset with its data first, and perhaps a lock after it."""

    def __init__(self, data: Any, *, locked: bool = False) -> None:
        self.data = data
        self.lock = threading.Lock() if locked else None

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Any:
        return self.data[index]


def dicts(count: int) -> list[Any]:
    return [{"id": index, "text": f"row {index}", "score": index / 2} for index in range(count)]


def instances(count: int) -> list[Any]:
    return [Record(index) for index in range(count)]


def namespaces(count: int) -> list[Any]:
    return [SimpleNamespace(**record) for record in dicts(count)]


def with_lock(records: list[Any]) -> list[Any]:
    """The same records, and a last one that holds a lock."""
    return [*records, {"id": -1, "lock": threading.Lock()}]


def uneven(count: int) -> list[Any]:
    return [{"id": index, "text": f"row {index}" + " word" * (index % 2 * index % 40)} for index in range(count)]


def bulk(kind: str) -> Any:
    """Some 200 MB, in one of the forms that datasets hold."""
    import numpy as np
    import pyarrow as pa
    import torch

    if kind == "list of dicts":
        return dicts(700_000)
    values = np.ones((50_000, 1000), "float32")
    if kind == "Arrow table":
        return pa.table({f"column {index}": values[:, :100].flatten() for index in range(10)})
    return torch.tensor(values).share_memory_() if kind == "shared tensor" else values
