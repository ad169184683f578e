"""Objects that nest too deeply for a pickler: find where the nesting starts, and what else lies below."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.guards.limits import MAX_DEPTH
from ipython_pickleviz.trial.job import Visit

_MIN_OVERFLOW_DEPTH = 120
"""No pickler overflows on fewer levels than this at the default recursion limit."""
_OWN_FRAMES = 8
_MAX_PROBES = 50


def stack_depth() -> int:
    frame, count = sys._getframe().f_back, 0
    while frame is not None:
        frame, count = frame.f_back, count + 1
    return count


@contextmanager
def like_the_real_call(stack: int) -> Iterator[None]:
    """Leave a pickler as much stack as it has when ``stack`` frames are in use."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + max(0, stack_depth() - stack) + _OWN_FRAMES if stack else limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def frame_discounter() -> Callable[[int], None]:
    """Return a function that raises the recursion limit by the number of frames that our observer has added."""
    limit, most = sys.getrecursionlimit(), 0

    def discount(frames: int) -> None:
        nonlocal most
        if frames > most:
            most = frames
            sys.setrecursionlimit(limit + frames)

    return discount


def is_overflow(error: BaseException) -> bool:
    """Whether the stack ran out. cloudpickle, for one, says so with an error of its own."""
    return isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError)


def raises_recursion(dump: Callable[[], object], stack: int) -> bool:
    try:
        with like_the_real_call(stack):
            dump()
    except Exception as error:
        return is_overflow(error)
    return False


def dump_in_python(
    payload: object,
    visit: Visit,
    stack: int,
    observed: Callable[[object, Visit], None],
    one_level: Callable[[object, Visit, list[Any]], None],
) -> bool:
    """Run an observed dump, or explain its overflow and return False. ``one_level`` lists what an object leads to."""
    try:
        with like_the_real_call(stack):
            observed(payload, visit)
    except Exception as error:
        if not is_overflow(error):
            raise
        message = reflect.error_text(error)
    else:
        return True
    failed = {id(failure.obj) for failure in visit.failures}

    def expand(obj: object) -> list[Any]:
        children: list[Any] = []
        if id(obj) not in failed:
            try:
                one_level(obj, visit, children)
            except BaseException as error:
                visit.raised(obj, error)
            visit.parts[id(obj)] = children
        return children

    def overflows(obj: object) -> bool:
        return raises_recursion(lambda: observed(obj, visit.for_side_dump()), stack)

    # The observer goes on past other failures, so a chain is blamed even if the real dump would stop sooner.
    explain_overflow(payload, visit, message, expand, overflows)
    return False


def explain_overflow(
    payload: object, visit: Visit, error: str, expand: Callable[[Any], Any], overflows: Callable[[Any], bool]
) -> None:
    """After a ``RecursionError``, walk on without recursion, and blame the head of each chain that overflows."""
    visit.sink.chunks, visit.complete = None, False
    heads, deepest = _walk(payload, visit, expand)
    heads.sort(key=lambda head: -head[1])
    blamed = [head for head in heads[:_MAX_PROBES] if overflows(head[0])]
    if blamed and len(heads) > _MAX_PROBES:  # A chain as deep as one that overflows needs no probe.
        blamed += [head for head in heads[_MAX_PROBES:] if head[1] >= blamed[-1][1]]
    if not blamed and (not visit.failures or overflows(payload)):
        blamed = heads[:1] or [(deepest, 0)]
    for head, _ in blamed:
        visit.fail(head, "too-deep", error, offset=None)


def _walk(payload: object, visit: Visit, expand: Callable[[Any], Any]) -> tuple[list[tuple[object, int]], object]:
    def children(obj: object) -> Iterator[object]:
        view = expand(obj)
        return iter(view if type(view) is list or type(view) is tuple else gc.get_referents(view))

    path, pending, seen = [payload], [children(payload)], {id(payload)}
    heads: dict[int, list[Any]] = {}
    head: list[Any] = [payload, 0]
    deepest, greatest = payload, 0
    while pending:
        for child in pending[-1]:
            if reflect.is_scalar(child) or id(child) in seen:
                continue
            if len(path) >= MAX_DEPTH:
                visit.skip(head[0], f"it nests deeper than the limit of {MAX_DEPTH:,} levels", limit=True)
                del path[_MIN_OVERFLOW_DEPTH:], pending[_MIN_OVERFLOW_DEPTH:]
                pending[-1] = iter(())
                break
            seen.add(id(child))
            path.append(child)
            pending.append(children(child))
            if len(path) == _MIN_OVERFLOW_DEPTH:
                start = _chain_head(path)
                head = heads.setdefault(id(start), [start, 0])
            if len(path) >= _MIN_OVERFLOW_DEPTH:
                head[1] = max(head[1], len(path))
            if len(path) > greatest:
                deepest, greatest = path[1], len(path)
            break
        else:
            path.pop()
            pending.pop()
    return [(start, levels) for start, levels in heads.values()], deepest


def _chain_head(path: list[object]) -> object:
    """Return the first object of the type that the path keeps repeating, such as the head of a linked list."""
    tail = path[len(path) // 2 :]
    kinds = Counter(id(type(obj)) for obj in tail if not reflect.is_container(obj))
    if kinds:
        return next(obj for obj in path if id(type(obj)) == kinds.most_common(1)[0][0])
    last_instance = max((at for at, obj in enumerate(path) if not reflect.is_container(obj)), default=-1)
    containers: list[Any] = path[last_instance + 2 :]  # Skip the payload's tuple, or the last instance's state.
    links = containers[-len(tail) :]
    kinds, longest = Counter(map(id, map(type, links))), 10 + 4 * max(map(len, links))
    unlike = (at for at, obj in enumerate(containers) if id(type(obj)) not in kinds or len(obj) > longest)
    return containers[max(unlike, default=-1) + 1]
