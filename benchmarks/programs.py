"""What the command adds to the processor time of programs that work."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row

_PROGRAMS = {
    "300 small calls of `Pool.map`": """
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        for number in range(300):
            pool.map(abs, [0, -number])
""",
    "Three forked loaders over 600,000 paths": """
from pathlib import Path
from torch.utils.data import DataLoader
class Images:
    def __init__(self):
        self.files = [(Path(f"images/{number}.png"), number % 10) for number in range(600_000)]
    def __len__(self):
        return 8
    def __getitem__(self, at):
        return self.files[at][1]
if __name__ == "__main__":
    images = Images()
    for _ in range(3):
        list(DataLoader(images, num_workers=1))
""",
}


def _processor_seconds(*words: str) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *words], capture_output=True, check=True)
    return sum(os.times()[2:4]) - before


def programs() -> Iterator[Row]:
    for name, source in _PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            (script := Path(folder, "program.py")).write_text(source)
            sides = ("-m", "ipython_pickleviz", str(script)), (str(script),)
            times = [[_processor_seconds(*side) for side in sides] for _ in range(3)]
        ours, plain = map(statistics.median, zip(*times, strict=True))
        yield Row(
            f"{name}, under the command",
            ours,
            "the plain program",
            plain,
            round(1.25 + 1.5 / plain, 1),
            remark="CPU time",
        )
