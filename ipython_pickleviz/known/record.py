"""The record of one type."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

HANDLE = "open-handle"
REOPENED = "Each worker opens the file again for reading, and sees only what was saved."
RESUMED = "Each worker opens the file again, and reads on from where this process stands."
PLAIN = "(bool, int, float, str, bytes, tuple, list, dict, set, frozenset, type(None), <os>.PathLike)"
"""For a template that tests for plain data."""


@dataclass(frozen=True)
class StandIn:
    """Plain data that travels in an object's place, and how to get the object back.

    In the templates, ``$`` is the object, or what was saved; ``<name>`` is a module to import.
    """

    save: str | None
    load: str
    cls: str = ""
    """How to spell the exact type, for ``copyreg``."""
    note: str = ""
    """What may change, for the user to review."""
    then: str = ""
    """A statement that completes the loaded object, ``@``."""
    faithful: bool = False
    """True if it keeps state that running the object's source again would lose."""
    edits: tuple[Any, ...] = ()
    """What saving needs of the code that makes the object, where a fix has found that."""


@dataclass(frozen=True)
class KnownType:
    """The record of the nearest base class holds for an object. A stand-in and gains hold for the exact type alone."""

    names: tuple[str, ...]
    """Qualified names, such as ``zipfile.ZipFile``."""
    rule: str = ""
    """The id of the rule that explains its failure, where that rule does not recognise it by itself."""
    whole: bool = True
    """True if blame stops at it, whatever fails inside."""
    stand_in: StandIn | None = None
    gains: tuple[str, str] | None = None
    """For one that is made again from its source: templates that save what it has gained, and give that to ``@``."""
    starts_afresh: bool = False
    """True if it holds no data, so that one which a worker makes is neither completed nor compared."""
    plain: tuple[str, str, str] | None = None
    """What to put before and after one that a worker returns, and words for what that gives."""
    opened_by: tuple[str, ...] = ()
    """The functions that make one from a path, their first argument."""
    path: Callable[[Any], str] | None = None
    """The full path of one that is open."""
    opens_once: str = ""
    """If a process, with those that are forked from it, can open a path only once: words of the library's error."""
    refuses: Callable[[ast.Call], str] = lambda _: ""
    """Why a call that makes one cannot be repeated in a worker; empty if it can."""
    shared: Callable[[Any, bool], bool] = lambda _obj, _isolated: False
    """Whether forked workers would share it to their harm. Its methods may be called only if that is isolated."""
    traits: Callable[[Any], dict[str, Any]] = lambda _: {}
    """What fixes must know of one, as values for the fields of `report.facts.Traits`."""
    contents: Callable[[Any], object] | None = None
    """Plain data by which to compare two of them."""


def full_path(descriptor: int, name: str) -> str:
    """On Linux it is still right after a change of directory."""
    link = f"/proc/self/fd/{descriptor}"
    return os.path.realpath(link if sys.platform == "linux" and os.path.exists(link) else name)
