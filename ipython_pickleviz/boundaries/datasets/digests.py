"""datasets: compare a fingerprint with an earlier run's, path by path. Only digests are kept, never values."""

from __future__ import annotations

import hashlib
import types
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import leading, links
from ipython_pickleviz.objects.walk import Trail
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.locating.describe import follow

_PATHS = 300
_DEPTH = 5
_ITEMS = 20


def compare_digests(visit: Visit, hash_value: Callable[[object], str], baseline: Mapping[str, str]) -> None:
    """Fill ``visit.digests``, and blame each changed object below which nothing else has changed."""
    saved = {id(part) for parts in visit.parts.values() for part in parts} | set(map(id, visit.payload))
    by_name = {id(entry[0]) for entry in visit.named}
    call = f"{visit.job.label}({_call_name(visit.payload[0])})"
    pending: deque[tuple[str, Trail]] = deque((each.name, (each.value,)) for each in visit.job.arguments)
    changed: list[Trail] = []
    while pending and len(visit.digests) < _PATHS:
        path, trail = pending.popleft()
        key = f"{call}: {path}"
        with suppress(Exception):
            visit.digests[key] = hash_value(trail[-1])
            if baseline.get(key, visit.digests[key]) != visit.digests[key]:
                changed.append(trail)
        if len(trail) < _DEPTH and id(trail[-1]) not in by_name and not reflect.is_a(trail[-1], set, frozenset):
            for link in links(trail[-1], leading(_ITEMS), visit.job.adapters):
                is_part = id(link.target) in saved and type(link.target) is not types.CodeType
                if is_part and not any(link.target is above for above in trail):
                    pending.append((follow(path, True, link)[0], (*trail, link.target)))
    above = {tuple(map(id, trail[:end])) for trail in changed for end in range(1, len(trail))}
    known = {id(failure.obj) for failure in visit.failures}
    for trail in changed:
        if tuple(map(id, trail)) not in above and known.isdisjoint(map(id, trail)):
            visit.fail(
                trail[0], "unstable", stage="unstable", certain=False, beyond=trail[1:], details=Details(why="changed")
            )


def _call_name(callee: Any) -> str:
    """Tells the calls of one program apart, from run to run. Lambdas differ in their code alone."""
    if type(callee) is not types.FunctionType:
        return reflect.class_qualname(type(callee))
    code = callee.__code__
    if code.co_name != "<lambda>":
        return reflect.text(callee.__qualname__)
    texts = [constant for constant in code.co_consts if type(constant) is str]
    return f"lambda {hashlib.sha256(code.co_code + repr((code.co_names, texts)).encode()).hexdigest()[:8]}"
