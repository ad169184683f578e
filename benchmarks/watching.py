"""What recording a loader's real workers costs a healthy epoch, in time and in each worker's memory."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from benchmarks.measuring import Row, expect, kilobytes


class _Gauged:
    """Its last item tells how much memory its worker has, in all and of its own."""

    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def memory(self, index: int) -> tuple[int, int]:
        if index < self.length - 1:
            return 0, 0
        return kilobytes(os.getpid(), "status", "VmRSS:"), kilobytes(os.getpid(), "smaps_rollup", "Private_Dirty:")


class _Paths(_Gauged):
    def __init__(self) -> None:
        super().__init__(1_000_000)
        self.paths = [f"images/{number:07}.png" for number in range(self.length)]

    def __getitem__(self, index: int) -> tuple[int, int, int]:
        return len(self.paths[index]), *self.memory(index)


class _Images(_Gauged):
    def __getitem__(self, index: int) -> tuple[Any, int, int]:
        import torch

        return torch.full((3, 228, 228), float(index)), *self.memory(index)


def _epoch(loader: Any) -> tuple[float, float, float]:
    """Seconds, and the last worker's megabytes."""
    start = time.perf_counter()
    for batch in loader:  # noqa: B007 - the last batch holds the figures
        pass
    return time.perf_counter() - start, int(batch[1][-1]) / 1000, int(batch[2][-1]) / 1000


def _two_epochs(loader: Any, *, watched: bool) -> tuple[float, ...]:
    """Both are recorded. The first also pays for the check of pickling."""
    from ipython_pickleviz import watch

    with watch() if watched else nullcontext() as watching:
        first, second = _epoch(loader), _epoch(loader)
    if watching is not None:
        expect(watching.ok and not watching.findings, watching.report)
        expect(bool(watching.to_dict()["watched"]) == bool(loader.num_workers), watching.report)
    return first[0], *second


def watching() -> Iterator[Row]:
    from torch.utils.data import DataLoader

    paths, every_fifth = _Paths(), range(4, 1_000_000, 5)
    forked: dict[str, Any] = {"num_workers": 2, "multiprocessing_context": "fork"}
    loaders: dict[str, Any] = {
        "a million paths under fork": DataLoader(paths, 256, sampler=every_fifth, **forked),
        "batches of 10 MB": DataLoader(_Images(1600), 16, **forked),
        "small items and no workers": DataLoader(paths, 64, sampler=every_fifth),
    }
    for name, loader in loaders.items():
        turns = [(True, False) if number % 2 else (False, True) for number in range(6)]
        rounds = [{watched: _two_epochs(loader, watched=watched) for watched in turn} for turn in turns][1:]
        ours, plain = (
            [statistics.median(column) for column in zip(*(each[watched] for each in rounds), strict=True)]
            for watched in (True, False)
        )
        yield Row(f"A watched epoch, {name}", ours[1], "the plain epoch", plain[1], 1.05)
        if loader.num_workers:
            yield Row("The first such epoch, with its check", ours[0], "the plain epoch", plain[0])
            yield Row("Its worker's resident memory", ours[2], "a plain worker's", plain[2], 1.05, "MB")
            yield Row("Of that, pages of its own", ours[3], "a plain worker's", plain[3], 1.05, "MB")
