"""What a long list of plain Python objects would take as a NumPy array or an Arrow table."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Iterable
from typing import Any

from ipython_pickleviz.known.looks import look
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.model import Node, Saving
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.sizing.counts import is_singleton
from ipython_pickleviz.trial.sizing.ledger import Ledger

_LEAST_ROWS, _LEAST_BYTES, _LEAST_SHARE = 1000, 100_000, 0.25
_SAMPLE = 1000
_NUMBER, _OFFSET = 8, 4
_ARRAY_HEADER, _INSTANCE_HEADER, _ALIGNMENT = 160, 48, 16
_VALUES = ("datetime.date", "datetime.datetime", "datetime.timedelta")


class _NotPlainError(Exception):
    """The value does not fit in a column of an array or a table."""


def saving_of(visit: Visit, ledger: Ledger, drawn: Iterable[tuple[Node, Any]]) -> Saving | None:
    """Estimate the saving for the heaviest such list, if it makes up much of the dump apart from arrays."""
    least = max(visit.sink.size * _LEAST_SHARE, _LEAST_BYTES)
    for node, obj in sorted(drawn, key=lambda pair: -(pair[0].size or 0)):
        if (node.size or 0) < least:
            break
        if type(obj) in (list, tuple, dict) and len(obj) >= _LEAST_ROWS:
            try:
                saving = _estimate(visit, ledger, node, obj)
            except (_NotPlainError, RuntimeError):  # too deep, or changed by a thread
                continue
            if saving is not None and saving.size < saving.memory:
                return saving
    return None


def _estimate(visit: Visit, ledger: Ledger, node: Node, obj: Any) -> Saving | None:
    """Measure the heavy rows one by one, and assume that the others shrink as a sample of them does."""
    rows = list(obj.items()) if type(obj) is dict else obj
    values = obj.values() if type(obj) is dict else obj
    heavy = list({id(row): row for row in values if id(row) in ledger.heavy}.values()) if ledger.heavy else []
    drawn = random.Random(0).sample(range(len(rows)), _SAMPLE)
    sample = [rows[at] for at in drawn if id(rows[at][1] if type(obj) is dict else rows[at]) not in ledger.heavy]
    if not sample:
        return None
    packed = sum(_packed_bytes(row, visit) for row in sample)
    if not (pickled := ledger.measure_alone(sample)):
        return None
    rest = max((node.size or 0) - sum(ledger.size(row) or 0 for row in heavy), 0)
    loaded, are_distinct = _loaded_bytes(sample, set()), len(set(map(id, sample))) > len(sample) * 0.99
    # The headers of objects grow with the number of rows, and their contents with the pickled size.
    headers = (loaded - pickled) * len(rows) // len(sample) if are_distinct else rest * (loaded - pickled) // pickled
    memory = rest + headers + _loaded_bytes(heavy, set())
    if all(map(_is_numeric, sample)) and len({look(row).detail or _width(row) for row in sample}) == 1 and not heavy:
        offsets = 0 if reflect.is_scalar(sample[0]) else _OFFSET
        return Saving(node.path, len(rows), (packed // len(sample) - offsets) * len(rows), "array", memory)
    # A row that occurs many times is pickled once, but a table would store it each time.
    size = rest * packed // pickled if are_distinct else packed * len(rows) // len(sample)
    return Saving(node.path, len(rows), size + sum(_packed_bytes(row, visit) for row in heavy), "table", memory)


def _loaded_bytes(value: Any, seen: set[int]) -> int:
    """What a plain value takes once it is loaded. No ``__sizeof__`` of a user's class is called."""
    cls = type(value)
    if is_singleton(value):
        return 0
    if cls is not int and cls is not float:  # Numbers are loaded anew wherever they occur.
        if id(value) in seen:
            return 0
        seen.add(id(value))
    inner: Iterable[Any] = ()
    if reflect.is_scalar(value) or reflect.qualified(cls) in _VALUES:
        own = sys.getsizeof(value)
    elif cls is list or cls is dict:
        own, inner = sys.getsizeof(value), [*value, *value.values()] if cls is dict else value
    elif reflect.is_a(value, tuple):
        inner = tuple(tuple.__iter__(value))
        own = sys.getsizeof(inner)
    elif (nbytes := look(value).nbytes) is not None:
        own = _ARRAY_HEADER + nbytes
    else:
        own, inner = _INSTANCE_HEADER, [reflect.instance_dict(value)]
    return math.ceil(own / _ALIGNMENT) * _ALIGNMENT + sum(_loaded_bytes(part, seen) for part in inner)


def _width(row: Any) -> int:
    return -1 if reflect.is_scalar(row) else len(row)


def _is_numeric(row: Any) -> bool:
    if type(row) in (list, tuple):
        return all(type(value) in (int, float) for value in row)
    return type(row) in (int, float) or look(row).nbytes is not None


def _packed_bytes(value: Any, visit: Visit) -> int:
    cls = type(value)
    if cls is str:
        return _OFFSET + len(value if value.isascii() else value.encode(errors="replace"))
    if cls is bytes or cls is bytearray:
        return _OFFSET + len(value)
    if reflect.is_scalar(value):
        return _NUMBER if cls is int or cls is float else 0
    if cls is list or reflect.is_a(value, tuple):
        inner: Any = value if cls is list else tuple.__iter__(value)
        offset = _OFFSET if cls is list or _is_numeric(value) else 0
        return offset + sum(_packed_bytes(item, visit) for item in inner)
    if cls is dict or id(cls) in visit.plain_classes:
        fields = value if cls is dict else reflect.instance_dict(value)
        return sum(_packed_bytes(item, visit) for item in fields.values())
    if (nbytes := look(value).nbytes) is not None:
        return _OFFSET + nbytes
    if reflect.qualified(cls) in _VALUES:
        return _NUMBER
    raise _NotPlainError
