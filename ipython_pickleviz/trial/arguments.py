"""What a trial is given: the objects, and the process that is to load them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Argument:
    """One object that is sent, with the expression at which the paths to its parts start."""

    name: str
    value: object
    path: str
    exact: bool
    shown: object = None
    """The object that ``path`` gives, where ``value`` is a library's wrapper around it."""


@dataclass(frozen=True)
class Worker:
    """The process that will load the dump."""

    fresh: bool
    """True if it imports modules anew; false for a fork of this process."""
    main: frozenset[str] | None = None
    """For a worker that started earlier, the globals of ``__main__`` that it inherited or was given."""
    runs_script: bool = True
    """Whether a fresh one runs the top of the script again."""
    initializer: tuple[Any, Any] | None = None
    """The function that it has called before it loads anything, with its arguments."""
    shipped: frozenset[str] | None = None
    """For a worker on another machine, the user's modules that have been sent there."""
    prepared_by: str = ""
    """In words, what may have set a real worker up in ways that a rehearsal does not repeat."""
