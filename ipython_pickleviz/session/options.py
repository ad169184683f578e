"""Check the options that every entry point takes."""

from __future__ import annotations

import argparse
import difflib
import math
import os
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from pathlib import Path

from ipython_pickleviz.session import project

TARGETS = ("spawn", "forkserver", "fork", "datasets", "pickle", "dill", "cloudpickle", "dask", "spark", "ray")
_PACKAGES = {
    "dask": "distributed",
    "spark": "pyspark",
    **{name: name for name in ("datasets", "dill", "cloudpickle", "ray")},
}
COMPARED, MAX_COMPARED = 16, 10_000


@dataclass(frozen=True)
class Settings:
    """What the user asked for. Raises ``ValueError`` for anything that makes no sense."""

    target: str | None = None
    keep_going: bool = False
    timeout: float = 30
    sample: int = 0
    baseline: str | Path | None = None
    compare: int | bool = 0
    ignore: tuple[str, ...] = ()
    strict: bool = False
    """Whether a warning fails the command, or a test."""
    batches: int | None = None
    """After how many batches each pass over a loader ends."""
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.target is not None and self.target not in TARGETS and self.target not in (known := _all_targets()):
            close = difflib.get_close_matches(str(self.target), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"unknown target {self.target!r}; choose from {', '.join(known)}.{hint}")
        if (package := _PACKAGES.get(self.target or "")) and find_spec(package) is None:
            raise ValueError(f"the target {self.target!r} needs that package: pip install {package}")
        if self.ignore:
            from ipython_pickleviz.diagnosis.silencing import why_no_rule

            if text := next(filter(None, map(why_no_rule, self.ignore)), ""):
                raise ValueError(text)
        timeout: object = self.timeout
        if isinstance(timeout, bool) or not isinstance(timeout, (int, float)) or not 0 < timeout < math.inf:
            raise ValueError(f"the timeout must be a positive number of seconds, not {timeout!r}")
        baseline: object = self.baseline
        if baseline is not None and not isinstance(baseline, (str, os.PathLike)):
            raise ValueError(f"the baseline must be the name of a file, not {baseline!r}")
        if type(self.sample) is not int or self.sample < 0:
            raise ValueError(f"sample must be a number of items, 0 or more, not {self.sample!r}")
        if self.batches is not None and (type(self.batches) is not int or self.batches < 1):
            raise ValueError(f"batches must be a number of batches, 1 or more, not {self.batches!r}")
        if type(self.compare) not in (int, bool) or not 0 <= self.compare <= MAX_COMPARED:
            raise ValueError(f"compare must be a number of items from 0 to {MAX_COMPARED:,}, not {self.compare!r}")
        if self.compare and self.target not in (None, *TARGETS[:3]):
            raise ValueError(f"compare starts a worker, so the target must be a start method, not {self.target!r}")

    @property
    def items_to_compare(self) -> int:
        return COMPARED if self.compare is True else int(self.compare)

    @classmethod
    def parsed(cls, arguments: argparse.Namespace, *folders: Path) -> Settings:
        """With the defaults of the project that lies around one of the folders."""
        given = {field.name: getattr(arguments, field.name) for field in fields(cls)}
        given["ignore"] = tuple(rule.strip() for rules in given["ignore"] for rule in rules.split(","))
        return cls(**given).within(*folders)

    def within(self, *folders: Path) -> Settings:
        file, table = project.settings(*folders)
        try:
            defaults = Settings(table.get("target"), ignore=tuple(table.get("ignore", ())))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        return replace(
            self,
            target=self.target or defaults.target,
            ignore=(*self.ignore, *defaults.ignore),
            strict=self.strict or table.get("strict", False),
        )


def _all_targets() -> list[str]:
    from ipython_pickleviz.boundaries.core.libraries import libraries

    return list(dict.fromkeys([*TARGETS, *(name for library in libraries() for name in library.targets)]))


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        help=f"check as if the objects were sent this way (macOS and Windows use spawn): {', '.join(TARGETS)}",
    )
    add(
        "--batches",
        type=int,
        metavar="N",
        help="stop each loop over a DataLoader after N batches, and the program when a loader begins its third epoch",
    )
    add("--verbose", action="store_true", help="also show each fix's diff, other fixes and the original error")
    add("--keep-going", action="store_true", help="do not stop a call that is sure to fail")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="time limit of each check (default 30)")
    add(
        "--sample",
        type=int,
        default=0,
        metavar="N",
        help="for a loader that is never looped over, check that a worker could send N items back",
    )
    add(
        "--compare",
        type=int,
        nargs="?",
        default=0,
        const=COMPARED,
        metavar="N",
        help=f"fetch N items (default {COMPARED}) in a real worker and in this process, and compare them",
    )
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="RULE",
        help="hide one kind of finding, such as lambda; may be repeated",
    )
    add(
        "--baseline",
        metavar="FILE",
        help="find out why `datasets` does not reuse its cache, by comparing with the run that last wrote FILE",
    )
