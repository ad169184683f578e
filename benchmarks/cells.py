"""What the magics add to cells, timed inside real kernels."""

from __future__ import annotations

import json
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

from benchmarks.measuring import Row, expect, medians
from tests.support.kernel import Kernel

_ROOT = str(Path(__file__).parents[1])
_LOAD = "%load_ext ipython_pickleviz"
_TORCH = "import torch\nfrom torch.utils.data import DataLoader\nfrom benchmarks.workloads import *"
_EPOCHS = """
times = []
for epoch in range(2):
    start = time.perf_counter()
    for batch in loader:
        batch.sum()
    times.append(time.perf_counter() - start)
"""


@contextmanager
def new_kernel(*cells: str) -> Iterator[Kernel]:
    with tempfile.TemporaryDirectory() as folder, Kernel(Path(folder), {"PYTHONPATH": _ROOT}) as kernel:
        for cell in ("import time", *cells):
            kernel.ok(cell)
        yield kernel


def timed(kernel: Kernel, cell: str, error: str = "") -> float:
    """From the request until the cell ends, or until its error arrives, which follows any report."""
    start = perf_counter()
    run = kernel.run(cell)
    elapsed = (run.failed_at or perf_counter()) - start
    expect(run.error.partition(":")[0] == error, run)
    expect(error != "PickleCheckError" or run.report["repair"], run)
    return elapsed


def loading() -> Iterator[Row]:
    times = []
    for _ in range(5):
        with new_kernel() as kernel:
            times.append((timed(kernel, _LOAD), timed(kernel, "import torch")))
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    yield Row("`%load_ext`", ours, "`import torch`", theirs, 0.1)
    with new_kernel(_LOAD, _TORCH, "import datasets") as kernel:
        times = []
        for _ in range(7):
            kernel.ok("%picklecheck on")
            watched = timed(kernel, "time.sleep(1)")
            kernel.ok("%picklecheck off")
            times.append((watched, timed(kernel, "time.sleep(1)")))
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    yield Row("A one-second cell under `%picklecheck on`", ours, "the plain cell", theirs, 1.01)


def epochs() -> Iterator[Row]:
    """Each cell runs two epochs. Under the magic, the first pays for the check."""
    setup = "loader = DataLoader(Corpus(torch.rand(100_000, 64)), batch_size=64, shuffle=True, num_workers=1)"
    with new_kernel(_LOAD, _TORCH, setup) as kernel:

        def times(magic: str) -> list[float]:
            kernel.ok(magic + _EPOCHS)
            return list(kernel.value("times"))

        def both(plain_goes_first: bool) -> list[float]:
            if plain_goes_first:
                plain = times("")
                return times("%%picklecheck") + plain
            return times("%%picklecheck") + times("")

        rounds = [both(index % 2 == 1) for index in range(21)][1:]
    first, later, plain_first, plain_later = map(statistics.median, zip(*rounds, strict=True))
    yield Row("A healthy epoch of 1,563 batches under the magic", later, "the plain epoch", plain_later, 1.03)
    yield Row("The first such epoch, with its check", first, "the plain epoch", plain_first)


def failures() -> Iterator[Row]:
    """The first failure of a kernel, and the next, with and without the magic."""
    run = "batches = list(DataLoader(data, num_workers=2, multiprocessing_context='spawn'))"

    def first_and_later(setup: str, cell: str, error: str) -> tuple[float, float]:
        with new_kernel(_LOAD, _TORCH, setup) as kernel:
            return timed(kernel, cell, error), timed(kernel, cell, error)

    for name, setup, error in [
        ("A class from a cell", "class Rows(Corpus):\n    pass\n\ndata = Rows([1, 2, 3])", "RuntimeError"),
        ("A lock", "data = Corpus([1, 2, 3], locked=True)", "TypeError"),
    ]:
        sides = (f"%%picklecheck\n{run}", "PickleCheckError"), (run, error)
        times = [[time for side in sides for time in first_and_later(setup, *side)] for _ in range(3)]
        ours, later, theirs, theirs_later = map(statistics.median, zip(*times, strict=True))
        yield Row(f"{name}, until a kernel's first report", ours, "the real failure", theirs)
        yield Row("The same, until the next report", later, "the real failure", theirs_later)


def repairs() -> Iterator[Row]:
    """Apply with its comparison, which starts a real worker, on the cells of the tour."""
    tour = json.loads(Path(_ROOT, "notebooks", "01-tour.ipynb").read_text(encoding="utf-8"))
    cells = [cell for cell in tour["cells"] if cell["cell_type"] == "code"]
    failing = [cell for cell in cells if "raises-exception" in cell["metadata"].get("tags", [])]
    setup = ["".join(cell["source"]) for cell in cells[: cells.index(failing[0])]]
    checked = "".join(failing[-1]["source"]).replace("%%picklecheck", "%%picklecheck -o report")
    times = []
    for _ in range(3):
        with new_kernel(*setup) as kernel:
            timed(kernel, checked, "PickleCheckError")
            times.append((timed(kernel, "report.repair.apply()"), timed(kernel, "batches = list(loader)")))
            expect(kernel.value("report.repair.verified"), kernel.value("report.repair.compared"))
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    yield Row("Apply on the tour, with its comparison", ours, "the repaired epoch", theirs, 1.7)


def fingerprints() -> Iterator[Row]:
    import datasets
    from datasets.fingerprint import Hasher

    from ipython_pickleviz import watch

    datasets.disable_progress_bars()
    vocabulary = {f"word{index}": index for index in range(100_000)}
    rows = datasets.Dataset.from_dict({"text": ["word1", "word2"]})

    def encode(row: dict[str, str]) -> dict[str, int]:
        return {"id": vocabulary[row["text"]]}

    def watched() -> None:
        with watch() as watching:
            rows.map(encode)
        expect(watching.ok and watching.report.crossings, watching.report)

    ours, plain, theirs = medians(watched, lambda: rows.map(encode), lambda: Hasher.hash(encode))
    yield Row("Added to `map`, for a function with 100,000 words", ours - plain, "`Hasher.hash`", theirs, 2)
