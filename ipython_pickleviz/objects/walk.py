"""Walk what objects really hold, whatever their hooks would hand to a pickler."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import Chooser, links

Trail = tuple[Any, ...]
"""Live objects, each of which holds the next."""


def both_ends(most: int) -> Chooser:
    """Choose so many entries from either end of a container."""
    return lambda _, length: range(length) if length <= 2 * most else [*range(most), *range(length - most, length)]


def walk(
    roots: Iterable[object],
    *,
    budget: int,
    ends: int,
    stop: Callable[[object], bool] = lambda _: False,
    code: bool = True,
) -> Iterator[Trail]:
    """Breadth first, over at most ``budget`` objects. With ``code``, also into the user's classes and functions."""
    pending: deque[Trail] = deque((root,) for root in roots)
    seen = {id(trail[0]) for trail in pending}
    while pending:
        trail = pending.popleft()
        yield trail
        if len(seen) >= budget or len(trail) > 40 or stop(trail[-1]) or not _open(trail[-1], code=code):
            continue
        for link in links(trail[-1], both_ends(ends)):
            if id(link.target) not in seen and not reflect.is_scalar(link.target):
                seen.add(id(link.target))
                pending.append((*trail, link.target))


def nearby(roots: Iterable[object], *, budget: int, ends: int) -> Iterator[Any]:
    """The roots and the data nearest to them, without the trails."""
    return (trail[-1] for trail in walk(roots, budget=budget, ends=ends, code=False))


def _open(obj: Any, *, code: bool) -> bool:
    if reflect.is_a(obj, types.ModuleType, types.CodeType, types.FrameType):
        return False
    if reflect.is_a(obj, type, types.FunctionType):
        module = reflect.class_module(obj) if reflect.is_a(obj, type) else reflect.text(obj.__module__)
        return code and origins.module_origin(module) in origins.USER_ORIGINS
    return True
