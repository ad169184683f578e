"""Find an object that was checked again by its identity, without having kept it alive."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from contextlib import suppress

from ipython_pickleviz.objects.walk import nearby

_noted: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
_SEARCHED = 20_000


def note(obj: object) -> None:
    with suppress(TypeError):
        _noted[id(obj)] = obj


def find(identity: int, variables: Iterable[object]) -> list[object]:
    """The object, if it still lives. A list or a dict takes no weak reference, and is sought from the variables."""
    if (obj := _noted.get(identity)) is not None:
        return [obj]
    near = nearby(variables, budget=_SEARCHED, ends=50)
    return next(([obj] for obj in near if id(obj) == identity), [])
