"""Samples of long builtin containers, and how often their objects repeat."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, compress, islice
from typing import Any

_SEARCHED = 100_000
"""From this length up, about so many entries of a container are searched for the repeats of a sample."""
_OWN_REFERENCES = 3
"""Those that sampling adds to an object."""
_USUAL_HOLDERS = 3
"""Two containers and the pickler's memo."""
_SAMPLE = 48


def every(view: Any, start: int, stride: int) -> list[Any]:
    """Of a dict, keys and values."""
    if type(view) is list or type(view) is tuple:
        return list(view[start::stride])
    sample = list(islice(view, start, None, stride))
    return sample + list(islice(view.values(), start, None, stride)) if type(view) is dict else sample


def repeats(view: Any, sample: list[Any]) -> dict[int, float]:
    """Roughly how often each sampled object stands in the container, as in an oversampled list. Empty for once."""
    holders = [count - _OWN_REFERENCES for count in map(sys.getrefcount, sample)]
    if len(view) < _SEARCHED or not sample or sorted(holders)[len(sample) // 2] <= _USUAL_HOLDERS:
        return {}
    step = (len(view) // _SEARCHED) | 1
    found = _count(sample, every(view, 0, step))
    distinct = len(set(map(id, sample)))
    mean = max((found.total() - (step > 1)) * step / distinct, 1)  # one find may be the sample itself
    return {id(obj): min(mean, max(most, 1)) for obj, most in zip(sample, holders, strict=True)}


def distinct(views: Sequence[Any]) -> bool:
    """Whether these containers hold objects that a pickler remembers, and few of them more than once."""
    samples = [[obj for obj in every(view, 0, len(view) // _SAMPLE or 1) if not _is_number(obj)] for view in views]
    sample, holders = list(chain(*samples)), list(compress(views, samples))
    entries = chain(*holders, *(view.values() for view in holders if type(view) is dict))
    found = Counter[int]()
    for _ in range(2 * sum(map(len, holders)) // _SEARCHED + 1):
        found += _count(sample, islice(entries, _SEARCHED))
        if sum(times > 1 for times in found.values()) > len(set(map(id, sample))) / 10:
            return False
    return bool(sample)


def _is_number(obj: object) -> bool:
    return obj is None or type(obj) is bool or type(obj) is int or type(obj) is float


def _count(wanted: list[Any], entries: Iterable[Any]) -> Counter[int]:
    """By ``object.__hash__``, which tells objects apart as ``id`` does, and which no audit hook slows."""
    return Counter(filter(set(map(object.__hash__, wanted)).__contains__, map(object.__hash__, entries)))
