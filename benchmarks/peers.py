"""Other tools that look for what cannot be pickled, and whether they find it."""

from __future__ import annotations

import io
import multiprocessing
import pickle
import threading
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from benchmarks import workloads
from benchmarks.engine import RECORDS
from benchmarks.measuring import Row, medians, seconds
from ipython_pickleviz import check

PATIENCE = 120
_LOCK = type(threading.Lock())
Tool = Callable[[object], int]
"""Returns the number of locks that it names."""


def _ours(data: object) -> int:
    return sum(finding.count for finding in check(data).findings if finding.type == "_thread.lock")


def _ray(data: object) -> int:
    from ray.util import inspect_serializability

    _, failures = inspect_serializability(data, depth=10, print_file=io.StringIO())
    return len({id(failure.obj) for failure in failures if type(failure.obj) is _LOCK})


def _sensai(data: object) -> int:
    from sensai.util.pickle import PickleFailureDebugger

    return sum("lock" in path.rpartition(".")[2] for path in PickleFailureDebugger.debug_failure(data))


def _dill(data: object) -> int:
    import dill.detect

    return sum(type(item) is _LOCK for item in dill.detect.baditems(data))


TOOLS: dict[str, Tool] = {
    "ipython-pickleviz": _ours,
    "Ray `inspect_serializability`": _ray,
    "sensAI `PickleFailureDebugger`": _sensai,
    "`dill.detect.baditems`": _dill,
}


def _try(tool: Tool, data: object, answer: Connection) -> None:
    found: list[int] = []
    try:
        tool(workloads.Corpus([], locked=True))  # its imports are not timed
        answer.send((seconds(lambda: found.append(tool(data))), f"names {found[0]} of 2 locks"))
    except Exception as error:
        answer.send((float("nan"), f"raises {type(error).__name__}"))


def _within_patience(tool: Tool, data: object) -> Any:
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_try, args=(tool, data, writer))
    child.start()
    answer = reader.recv() if reader.poll(PATIENCE) else (PATIENCE, "no answer in that time")
    child.kill()
    child.join()
    return answer


def peers() -> Iterator[Row]:
    """One lock is in the last record, and one is an attribute of the dataset. Each tool runs once."""
    for name, make in RECORDS.items():
        records = make()
        data = workloads.Corpus(workloads.with_lock(records), locked=True)
        (theirs,) = medians(partial(pickle.dumps, records), rounds=3)
        for label, tool in TOOLS.items():
            ours, remark = _within_patience(tool, data)
            yield Row(f"{label}, {name}", ours, "`dumps`", theirs, remark=remark)
