"""The user's cells and working directory, as they stood at one check."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


def digest(source: str) -> str:
    """Return the SHA-256 of a cell's stripped source."""
    return hashlib.sha256(source.strip().encode("utf-8", "surrogatepass")).hexdigest()


@dataclass(frozen=True)
class Cell:
    """A cell as it last ran."""

    id: str
    source: str
    """The whole raw source, with any magic line."""
    execution_count: int | None = None


@dataclass(frozen=True)
class Compiled:
    """What IPython compiled under one file name. The cell may have been edited since."""

    cell: str
    text: str


@dataclass(frozen=True)
class Workspace:
    """All that a repair may edit."""

    root: Path
    """The notebook's folder, or a script's working directory."""
    cells: tuple[Cell, ...] = ()
    """As they stand on screen or, where that is not known, in the order of their last runs. The running one is last."""
    compiled: Mapping[str, Compiled] = field(default_factory=dict)
    names: frozenset[str] = frozenset()
    """The names in the user's namespace, which new code must not take."""
    can_fork: bool = True
    """Whether Apply can run cells in a throwaway copy of the kernel."""

    @classmethod
    def for_script(cls) -> Workspace:
        """Return the workspace of a program that has files and no cells."""
        try:
            return cls(Path.cwd())
        except FileNotFoundError:  # the program has deleted it
            return cls(Path(getattr(sys.modules["__main__"], "__file__", os.sep)).parent)
