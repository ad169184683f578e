"""Objects that send more than they seem to hold: a split of a dataset, and views of one NumPy array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ipython_pickleviz.known.looks import look
from ipython_pickleviz.report.model import Node
from ipython_pickleviz.report.sizes import size_text
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.sizing.ledger import Ledger

_LEAST_BYTES = 1_000_000
_MAX_SPLITS = 3


def remarks_on(visit: Visit, ledger: Ledger, drawn: Sequence[tuple[Node, Any]]) -> tuple[str, ...]:
    if visit.size - visit.shared_bytes < _LEAST_BYTES:
        return ()
    remarks = list(islice(_splits(ledger, drawn), _MAX_SPLITS))
    if (repeated := repeated_bytes(visit)) >= max(_LEAST_BYTES, visit.size / 10):
        remarks.append(
            f"NumPy views of the same data are pickled as separate copies, which adds {size_text(repeated)}. "
            "Keep the whole array, and slice it in `__getitem__`."
        )
    return tuple(remarks)


def _splits(ledger: Ledger, drawn: Sequence[tuple[Node, Any]]) -> Iterator[str]:
    for node, obj in drawn:
        if (selection := look(obj).selection) is None:
            continue
        if selection.nbytes is None:
            size, noun = ledger.size(selection.whole) or 0, "dataset"
            way_out = "A dataset built from only those rows would be smaller."
        else:
            size, noun = selection.nbytes, "table"
            way_out = "`flatten_indices()` makes a dataset of only those rows."
        if size >= _LEAST_BYTES:
            yield (
                f"`{node.path}` uses {selection.rows:,} of the rows, but carries the whole {noun} "
                f"({size_text(size)}) to each worker. {way_out}"
            )


def repeated_bytes(visit: Visit) -> int:
    """How much larger the dump's large arrays are than the memory that they lie in."""
    arrays = [array for array in visit.instances("numpy.ndarray") if id(array) in visit.bulk]
    covered, reached = 0, 0
    for start, end in sorted(map(_addresses, arrays)):
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return max(sum(visit.bulk[id(array)] for array in arrays) - covered, 0)


def _addresses(array: Any) -> tuple[int, int]:
    """From an array's lowest byte to the one after its highest."""
    first = array.__array_interface__["data"][0]
    reaches = [(count - 1) * stride for count, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return first + below, first + above + array.itemsize
