"""Objects that send more than they seem to hold: a split of a dataset, and views of one NumPy array."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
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
    if (repeated := _added_by_views(visit)) >= max(_LEAST_BYTES, visit.size / 10):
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


def repeated_bytes(arrays: Iterable[Any], blocks: Iterable[Any]) -> int:
    """How much larger the arrays are than the memory that they lie in, which is that of the ``blocks``."""
    covered, reached = 0, 0
    for start, end in sorted(map(_addresses, blocks)):
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return max(sum(int(array.nbytes) for array in arrays) - covered, 0)


def large_arrays(visit: Visit) -> list[Any]:
    return [array for array in visit.instances("numpy.ndarray") if id(array) in visit.bulk]


def _added_by_views(visit: Visit) -> int:
    """Small views come by the million, as windows of a series do. Each is taken to lie anywhere in its base."""
    if (numpy := sys.modules.get("numpy")) is None:
        return 0
    plain = (numpy.ndarray, numpy.memmap)
    small = (array for array in visit.instances("numpy.ndarray") if id(array) not in visit.bulk)
    views = [array for array in small if type(array) in plain and type(array.base) in plain]
    large, bases = large_arrays(visit), {id(view.base): view.base for view in views}
    return repeated_bytes([*large, *views], [*large, *bases.values()])


def _addresses(array: Any) -> tuple[int, int]:
    """From an array's lowest byte to the one after its highest."""
    first = array.__array_interface__["data"][0]
    reaches = [(count - 1) * stride for count, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return first + below, first + above + array.itemsize
