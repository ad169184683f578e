"""Some hooks run a pickler of their own. When that one fails, find the culprits in what it was given."""

from __future__ import annotations

import gc
import traceback
from collections.abc import Callable
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Engine, Visit

_owners_in_progress: set[int] = set()


def blame_contents(
    owner: object, error: BaseException, visit: Visit, pure: Callable[..., Engine], native: Engine | None
) -> bool:
    """Blame what lies inside ``owner`` for the error of its hook, if a pickler raised it there.

    ``pure`` makes the engine for a pickler that is written in Python.
    """
    if not isinstance(error, Exception) or isinstance(error, MemoryError) or id(owner) in _owners_in_progress:
        return False
    if len(_owners_in_progress) > 20:
        return False
    given = _given_to_dill(error, owner, pure)
    message = reflect.error_text(error)
    if given is not None:
        engine, payload = given
    elif native is not None and "pickl" in message.lower() and reflect.instance_dict(owner) and _from_a_hook(error):
        engine, payload = native, dict(reflect.instance_dict(owner))
    else:
        return False
    inner = visit.for_side_dump()
    _owners_in_progress.add(id(owner))
    try:
        engine.dump(payload, inner)
    finally:
        _owners_in_progress.remove(id(owner))
    failures = [failure for failure in inner.failures if failure.obj is not owner]
    if given is None and not any(failure.error == message for failure in failures):
        return False  # The hook failed for a reason of its own.
    known = {id(failure.obj) for failure in visit.failures}
    for failure in failures:
        if id(failure.obj) not in known:  # An attribute with another error may be one that the hook drops.
            certain = given is not None or failure.error == message
            visit.fail(failure.obj, failure.cause, failure.error, certain=certain, details=failure.details)
    for key, parts in inner.parts.items():
        visit.parts.setdefault(key, parts)
    visit.parts[id(owner)] = (payload,)
    visit.plain_classes |= inner.plain_classes
    visit.objects += inner.objects
    visit.named += inner.named
    visit.gaps += inner.gaps
    return bool(failures)


def _from_a_hook(error: BaseException) -> bool:
    """Whether the error came from a hook, and not from Python's own refusal to pickle a type."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(not module.startswith(("ipython_pickleviz.", "copyreg")) for module in modules)


def _given_to_dill(error: BaseException, owner: object, pure: Callable[..., Engine]) -> tuple[Engine, Any] | None:
    """The outermost call of a pure Python pickler's ``dump`` that the error passed through."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        pickler = frame.f_locals.get("self") if frame.f_code.co_name == "dump" else None
        if "pickle._Pickler" in reflect.lineage(type(pickler)) and "obj" in frame.f_locals:
            recurse = reflect.instance_dict(pickler).get("_recurse")
            options = {} if recurse is None else {"recurse": recurse}
            # To sort a set or dict, datasets hashes one member at a time, and only the first failure shows.
            payload = gc.get_referents(owner) if reflect.is_container(owner) else frame.f_locals["obj"]
            return pure(type(pickler), options=options), payload
    return None
