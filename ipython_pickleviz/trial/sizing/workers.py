"""What the objects cost each worker, from the dump and the load that were measured."""

from __future__ import annotations

import mmap
import os
import threading

from ipython_pickleviz import real_time
from ipython_pickleviz.known.arrow import MAPPED_TABLE, mapped_file_bytes
from ipython_pickleviz.report.model import Cost
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.sizing.views import large_arrays, repeated_bytes

_PROBE_BYTES = 16 << 20
_MIN_BYTES = 1 << 20


def costs_of(visit: Visit) -> tuple[Cost, ...]:
    dump, load = visit.usage.get("dump"), visit.usage.get("load")
    if dump is None or visit.over_budget:
        return ()
    bulk, costs = sum(visit.bulk.values()), []
    mapped = mapped_file_bytes(visit.instances(MAPPED_TABLE))
    if load is not None and load.grown is not None:
        arrays = bulk - visit.shared_bytes
        seconds = dump.seconds + load.seconds + _transfer_seconds(arrays, visit.sink.size)
        memory = max(load.grown - visit.copied_bytes, 0) + arrays
        costs.append(Cost("spawn", memory, seconds, visit.shared_bytes, mapped))
    if dump.copied is not None:  # Pickling touched every reference count, as a forked worker's reads do.
        large = large_arrays(visit)
        costs.append(Cost("fork", dump.copied, visit.clock.fork_seconds, bulk - repeated_bytes(large, large), mapped))
    return tuple(costs)


def _transfer_seconds(arrays: int, pickled: int) -> float:
    """Estimate the time for the copying that a trial leaves out, at the rates of this machine.

    An array is copied out as bytes. All is then copied into a buffer, and through a pipe into the worker.
    """
    if arrays + pickled < _MIN_BYTES:
        return 0
    copying, piping = min(_copy_seconds_per_byte() for _ in range(2)), _pipe_seconds_per_byte()
    return arrays * (3 * copying + piping) + pickled * (copying + piping)


def _copy_seconds_per_byte() -> float:
    """Time a copy into memory that has not been used yet."""
    source = bytes(_PROBE_BYTES // 16)
    with mmap.mmap(-1, _PROBE_BYTES, access=mmap.ACCESS_COPY) as fresh:
        start = real_time.perf_counter()
        for _ in range(16):
            fresh.write(source)
        return (real_time.perf_counter() - start) / _PROBE_BYTES


def _pipe_seconds_per_byte() -> float:
    """Time a transfer through a pipe. Most of the time goes on the two ends waking each other."""
    reader, writer = os.pipe()
    block, sent = memoryview(bytearray(_PROBE_BYTES // 16)), bytes(_PROBE_BYTES // 16)

    def send() -> None:
        with open(writer, "wb") as sink:
            sink.writelines([sent] * 16)

    with open(reader, "rb") as source:
        start = real_time.perf_counter()
        threading.Thread(target=send, daemon=True).start()
        while source.readinto(block):
            pass
        return (real_time.perf_counter() - start) / _PROBE_BYTES
