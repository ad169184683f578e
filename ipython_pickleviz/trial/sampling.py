"""Samples of long builtin containers, and how often their objects repeat."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import chain, compress, islice
from typing import Any

from ipython_pickleviz.trial import reflect
from ipython_pickleviz.trial.busy import late

_SEARCHED = 100_000
"""From this length up, about so many entries of a container are searched for the repeats of a sample."""
_OWN_REFERENCES = 3
"""Those that sampling adds to an object."""
_USUAL_HOLDERS = 3
"""Two containers and the pickler's memo."""
_OWNED = 4
"""The references to a part that is not shared: its owner's, the memo's, and two of the sampling."""
_SAMPLE = 48
_LEVELS = 8
_PARTS = 5000
_SHORT = 32
_LABELS = 3
_NUMBERS = frozenset(map(id, (bool, int, float)))


def every(view: Any, start: int, stride: int) -> list[Any]:
    """Of a dict, keys and values."""
    if type(view) is list or type(view) is tuple:
        return list(view[start::stride])
    sample = list(islice(late(iter, view), start, None, stride))
    return sample + list(islice(late(dict.values, view), start, None, stride)) if type(view) is dict else sample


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


def unshared(views: Sequence[Any], plain: Container[int]) -> bool:
    """Whether these containers hold records which seem to stand in them once, and to share no large part.

    The records are made of builtins, and of instances of the classes with the identities ``plain``.
    """
    samples = [_remembered(every(view, len(view) // _SAMPLE // 2, len(view) // _SAMPLE)) for view in views]
    sample, holders = list(chain(*samples)), list(compress(views, samples))
    if not sample or not _own_their_parts(sample, plain):
        return False
    entries = chain(*holders, *(view.values() for view in holders if type(view) is dict))
    found = Counter[int]()
    for _ in range(2 * sum(map(len, holders)) // _SEARCHED + 1):
        found += _count(sample, islice(entries, _SEARCHED))
        if sum(times > 1 for times in found.values()) > len(set(map(id, sample))) / 10:
            return False
    return True


def _own_their_parts(records: list[Any], plain: Container[int]) -> bool:
    """Keys and a few labels may be shared, since they take little more room than a reference."""
    level, labels = records, set[int]()
    for _ in range(_LEVELS):
        if not all(reflect.is_container(obj) or reflect.is_scalar(obj) or id(type(obj)) in plain for obj in level):
            return False
        level = _remembered(islice(chain.from_iterable(map(_some_parts, level)), _PARTS))
        shared = list(compress(level, [count > _OWNED for count in map(sys.getrefcount, level)]))
        labels.update(map(id, shared))
        if not all(map(_is_short, shared)) or len(labels) > _LABELS * len(records):
            return False
    return True


def _some_parts(obj: Any) -> list[Any]:
    if reflect.is_container(obj):
        return every(obj, 0, len(obj) // _SAMPLE + 1)
    return [part for part in gc.get_referents(obj) if part is not type(obj)]


def _remembered(objects: Iterable[Any]) -> list[Any]:
    """Those that a pickler puts in its memo."""
    return [obj for obj in objects if obj is not None and id(type(obj)) not in _NUMBERS]


def _is_short(obj: Any) -> bool:
    return len(obj) <= _SHORT if reflect.is_scalar(obj) else type(obj) is tuple and not obj


def _count(wanted: list[Any], entries: Iterable[Any]) -> Counter[int]:
    """By ``object.__hash__``, which tells objects apart as ``id`` does, and which no audit hook slows."""
    return Counter(filter(set(map(object.__hash__, wanted)).__contains__, map(object.__hash__, entries)))
