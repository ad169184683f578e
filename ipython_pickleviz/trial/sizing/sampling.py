"""Samples of long builtin containers, and how often their objects repeat."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from ipython_pickleviz.objects.resizing import lazy_iter

_SEARCHED = 100_000
"""From this length up, about so many entries of a container are searched for the repeats of a sample."""
_OWN_REFERENCES = 3
"""The references that sampling itself adds to an object's count."""
_USUAL_HOLDERS = 3
"""An object that is not repeated has at most these references: two containers and the pickler's memo."""


def every_nth(view: Any, start: int, stride: int) -> list[Any]:
    """Return every ``stride``-th entry. For a dict, return both the keys and the values."""
    if type(view) is list or type(view) is tuple:
        return list(view[start::stride])
    sample = list(islice(lazy_iter(iter, view), start, None, stride))
    return sample + list(islice(lazy_iter(dict.values, view), start, None, stride)) if type(view) is dict else sample


def repeats(view: Any, sample: list[Any]) -> dict[int, float]:
    """Estimate how often each sampled object occurs, as in an oversampled list. Return nothing if each occurs once."""
    holders = [count - _OWN_REFERENCES for count in map(sys.getrefcount, sample)]
    if len(view) < _SEARCHED or not sample or sorted(holders)[len(sample) // 2] <= _USUAL_HOLDERS:
        return {}
    step = (len(view) // _SEARCHED) | 1
    found = _count(sample, every_nth(view, 0, step)).total()
    if step > 1:  # One of the matches may be the sampled entry itself, which must not be scaled up.
        found -= 1
    distinct = len(set(map(id, sample)))
    mean = max(found * step / distinct, 1)
    return {id(obj): min(mean, max(most, 1)) for obj, most in zip(sample, holders, strict=True)}


def _count(wanted: list[Any], entries: Iterable[Any]) -> Counter[int]:
    """Count by ``object.__hash__``, which tells objects apart as ``id`` does, but is not slowed by an audit hook."""
    return Counter(filter(set(map(object.__hash__, wanted)).__contains__, map(object.__hash__, entries)))
