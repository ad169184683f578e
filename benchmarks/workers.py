"""What a dataset costs a real DataLoader worker, apart from Python and its imports."""

from __future__ import annotations

import importlib
import os
import time
from typing import Any

from benchmarks.measuring import kilobytes

_marks: list[tuple[float, int]] = []


def _private() -> int:
    return kilobytes(os.getpid(), "smaps_rollup", "Private_Dirty:") * 1024


def _mark(_: object = None) -> None:
    for name in ("numpy", "pyarrow", "torch.multiprocessing", "benchmarks.workloads"):
        importlib.import_module(name)
    _marks.append((time.monotonic(), _private()))


class _Mark:
    """Notes the moments at which it is pickled and loaded."""

    def __reduce__(self) -> tuple[Any, ...]:
        _marks.append((time.monotonic(), 0))
        return _mark, ()


class _Gauged:
    """Its one item reads all of the data, and tells what that and loading it have taken."""

    def __init__(self, data: Any) -> None:
        self.first, self.data, self.last = _Mark(), data, _Mark()

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: int) -> tuple[float, float, int]:
        if type(self.data) is list:
            for row in self.data:
                list(row.values())
        elif hasattr(self.data, "columns"):
            [column.to_numpy().sum() for column in self.data.columns]
        else:
            self.data.sum()
        return _marks[0][0], _marks[-2 if len(_marks) > 1 else 0][0], _private() - _marks[0][1]


def real_cost(data: Any, method: str) -> tuple[int, float]:
    """Bytes and seconds."""
    from torch.utils.data import DataLoader

    _marks.clear()
    dataset: Any = _Gauged(data)
    loader = DataLoader(dataset, None, num_workers=1, multiprocessing_context=method, worker_init_fn=_mark)
    start = time.monotonic()
    [(began, loaded, memory)] = loader
    return memory, began - start if method == "fork" else _marks[1][0] - _marks[0][0] + loaded - began
