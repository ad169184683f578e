"""The two sides of a comparison: what real workers made of a call, and what this process makes of it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.databases import REFUSED_WRITE
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.trial.guards import guard


@dataclass(frozen=True)
class Terms:
    """What is asked of both sides."""

    items: int
    """How many items, rows or tasks to make, at least."""
    seconds: float
    unsent: Collection[str] = ()
    """The attributes, as ``Class.name``, that a repair leaves out."""
    in_copy: bool = False
    """True in a throwaway copy of the process. Otherwise the objects are the user's own."""
    call_follows: bool = False
    """True if the real call is about to pickle the same objects."""


class Result(NamedTuple):
    name: str
    """Such as "item 3", "batch 0" or "task 1"."""
    state: State
    worker: int = 0
    is_later: bool = False
    """True if it is not among the first, but was picked from further on."""


@dataclass(frozen=True)
class Failure:
    how: Literal["unsent", "raised", "refused"]
    """The objects did not get there or back; the user's code raised; or a guard or a time limit ended it."""
    text: str
    error: str = ""
    """The name of the exception's class."""
    functions: tuple[str, ...] = ()
    """The user's functions in its traceback."""

    @classmethod
    def of(cls, error: BaseException, how: Literal["unsent", "raised"], at: str = "") -> Failure:
        """An error of the user's code is named without its message, which may hold data."""
        if how == "unsent":  # On import, libraries try what the guard refuses, and carry on.
            guard.clear_refusal()
        if refusal := guard.refusal(error):
            return cls("refused", refusal)
        if REFUSED_WRITE in reflect.error_text(error):
            return cls("refused", "its own code tried to write to a database, which a check does not allow")
        codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        functions = tuple(code.co_name for code in codes if origins.file_origin(code.co_filename) == "user")
        name = reflect.class_qualname(type(error))
        if how == "unsent":
            return cls(how, reflect.error_text(error), name, functions)
        inside = f" in `{functions[-1]}`" if functions else ""
        return cls(how, f"{name}{inside}{f' at `{at}`' if at else ''}", name, functions)


@dataclass
class Side:
    """The record of one side. It holds digests, and never a value."""

    who: str = ""
    """Such as "2 workers started by spawn"."""
    noun: str = "item"
    state: State | None = None
    """The objects, before anything was made from them."""
    results: list[Result] = field(default_factory=list)
    failure: Failure | None = None
    not_run: str = ""
    """Why it has made no results."""
    settings: Mapping[str, str] = field(default_factory=dict)
    fault_in_code: str = ""
    suspects: str = ""
    """What the code does that is sure to work otherwise in a new process, and what may."""
    carried: str = ""
    """An object that goes on from one item to the next, such as a file or a counter. Each worker has a copy."""

    wrong_split: str = ""
    """How the workers' parts of a stream fail to add up to what this process gives."""
    draws_entropy: bool = False
    """Whether the code makes random numbers that no seed decides."""

    # The rest is known only of the workers' side.

    script: Any = None
    """What this process needs to make the same results, such as the random numbers that each batch began with."""
    is_new_process: bool = False
    altered: Sequence[str] | None = None
    """The arrays and rows whose contents the work has changed; ``None`` if that was not looked at."""
    keeps_shared_memory: bool = False
    is_stream: bool = False
    lost_writes: str = ""
    """An array or a container that the tasks fill for this process, which never sees it."""
    remarks: list[str] = field(default_factory=list)
    """What equal results still leave open."""
    repeats: bool = False
    """True if two workers gave the same results."""
    stand_ins: int = 0
    """For how many workers this process has to stand in, one by one, since what each gives depends on which it is."""
    doubt: str = ""
    """Why it would prove too little that it then gets the same."""

    def count(self) -> int:
        """How many items, rows or tasks it has results for."""
        return sum(result.name.startswith(self.noun) for result in self.results)


class Call:
    """One call of a library, which can be made with real workers and without."""

    @property
    def start_method(self) -> str:
        """That of its workers."""
        raise NotImplementedError

    def in_workers(self, terms: Terms) -> Side:
        raise NotImplementedError

    def here(self, terms: Terms, workers: Side, stand_in_for: int | None = None) -> Side:
        """Make the same results in this process, as ``num_workers=0`` would, or in the place of one worker."""
        raise NotImplementedError

    def caveat(self, *, in_copy: bool) -> str:
        """Say why its results will not be compared, or may not be, if that is known without running anything."""
        raise NotImplementedError


Question = Callable[[Call, Terms], Side]
