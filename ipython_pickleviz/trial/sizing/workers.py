"""What the objects cost each worker, from the dump and the load that were measured."""

from __future__ import annotations

import mmap
import os
import threading
import time

from ipython_pickleviz.report.model import Cost
from ipython_pickleviz.trial.job import Visit

_PROBE = 16 << 20
_WORTH_A_PROBE = 1 << 20


def costs_of(visit: Visit) -> tuple[Cost, ...]:
    dump, load = visit.usage.get("dump"), visit.usage.get("load")
    if dump is None or visit.cut_short:
        return ()
    bulk, costs = sum(visit.bulk.values()), []
    if load is not None and load.grown is not None:
        arrays = bulk - visit.shared_bytes
        seconds = dump.seconds + load.seconds + _sending(arrays, visit.sink.size)
        costs.append(Cost("spawn", max(load.grown - visit.copied_bytes, 0) + arrays, seconds, visit.shared_bytes))
    if dump.copied is not None:  # the pickler has changed each reference count, as reading every item does
        costs.append(Cost("fork", dump.copied, visit.clock.fork_seconds, bulk))
    return tuple(costs)


def _sending(arrays: int, pickled: int) -> float:
    """The seconds for what a check leaves out, at the rates of this machine.

    An array is copied out as bytes. All is then copied into a buffer, and through a pipe into the worker.
    """
    if arrays + pickled < _WORTH_A_PROBE:
        return 0
    copying, piping = min(_copying() for _ in range(2)), _piping()
    return arrays * (3 * copying + piping) + pickled * (copying + piping)


def _copying() -> float:
    """Seconds for a byte, into memory that has not been used yet."""
    source = bytes(_PROBE // 16)
    with mmap.mmap(-1, _PROBE, access=mmap.ACCESS_COPY) as fresh:
        start = time.perf_counter()
        for _ in range(16):
            fresh.write(source)
        return (time.perf_counter() - start) / _PROBE


def _piping() -> float:
    """Seconds for a byte. Most of them go on the two ends waking each other."""
    reader, writer = os.pipe()
    block, sent = memoryview(bytearray(_PROBE // 16)), bytes(_PROBE // 16)

    def send() -> None:
        with open(writer, "wb") as sink:
            sink.writelines([sent] * 16)

    with open(reader, "rb") as source:
        start = time.perf_counter()
        threading.Thread(target=send, daemon=True).start()
        while source.readinto(block):
            pass
        return (time.perf_counter() - start) / _PROBE
