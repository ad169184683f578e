"""An open file, database or memory map."""

from __future__ import annotations

import re

from ipython_pickleviz.known.record import HANDLE
from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.fixes import groups
from ipython_pickleviz.report.facts import Culprit, Problem, Thing
from ipython_pickleviz.rules.concurrency import is_concurrent
from ipython_pickleviz.rules.rule import (
    PICKLING_FAILS,
    Rule,
    is_saved,
    is_users,
    library_owner,
    outermost,
    pickler_of,
    raised_in_dump,
    short_type,
)

_LIBRARIES = ("lmdb", "tables", "netCDF4", "duckdb", "_duckdb", "rasterio", "pysam", "av", "decord", "_gdbm", "_dbm")
_NAME = re.compile(r"(File|Reader|Writer|Archive|Capture|Cursor)$")


def is_handle(thing: Thing) -> bool:
    if thing.kind != "instance" or is_users(thing):
        return False
    record = known(thing.bases)
    return (record.rule == HANDLE and record.whole) or thing.type.partition(".")[0] in _LIBRARIES


def _recognise(culprit: Culprit) -> int | None:
    if not raised_in_dump(culprit):
        return None
    if (at := outermost(culprit, is_handle)) is not None:
        owner = library_owner(culprit, at)
        return None if is_concurrent(culprit.chain[owner]) else owner  # a thread keeps the standard error stream
    at = library_owner(culprit, len(culprit.chain) - 1)
    thing = culprit.chain[at]
    return (
        at if thing.definition.origin == "installed" and thing.kind == "instance" and _NAME.search(thing.type) else None
    )


def _message(problem: Problem) -> str:
    thing = problem.blamed
    if thing.traits.closed:
        state = f"{'is' if is_handle(thing) else 'holds'} a file object, though a closed one"
    else:
        state = f"{'is' if is_handle(thing) else 'holds a file that is'} open only in this process"
    return f"This {short_type(thing)} {state}, so {pickler_of(problem)} cannot handle it."


def _special_advice(problem: Problem) -> str:
    if is_saved(problem):
        return "Save its path, and open it again after loading. Leave the open file out in `__getstate__`."
    if problem.culprit.stage == "return":
        return "Read it in the worker, and return the data or its path."
    if problem.blamed.is_a("_csv.writer", "csv.DictWriter") or problem.blamed.traits.mode.startswith(("w", "a", "x")):
        return "Return the results from the workers and write them in this process, or give each worker its own file."
    return ""


RULE = Rule(
    id="open-handle",
    title="An open file or database cannot be pickled",
    headline=PICKLING_FAILS,
    explanation=(
        "An open file, archive, database connection or memory map stands for something that the operating system has "
        "given to this process, and that cannot be sent to another. A dataset that opens its file lazily has one too "
        "as soon as you have looked at an item."
    ),
    symptoms=(
        "TypeError: cannot pickle '_io.BufferedReader' object",
        "cannot pickle '_io.TextIOWrapper' object",
        "h5py objects cannot be pickled",
        "cannot pickle 'sqlite3.Connection' object",
        "cannot pickle 'Environment' object",
        "cannot pickle 'mmap.mmap' object",
    ),
    advice=(
        "Keep the path, and open the file in each worker when it is first needed. Leave the open file out in "
        "`__getstate__`."
    ),
    recognise=_recognise,
    message=_message,
    special_advice=_special_advice,
    fixes=groups.REMADE,
    whole=True,
)
