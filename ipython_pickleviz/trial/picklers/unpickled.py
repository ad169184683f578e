"""The engine of a trial in which nothing is pickled."""

from __future__ import annotations

from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.objects.links import links
from ipython_pickleviz.objects.walk import both_ends, nearby
from ipython_pickleviz.trial.job import Visit


class NoEngine:
    """For a trial in which nothing is pickled, and adapters alone look at the objects."""

    def dump(self, payload: object, visit: Visit) -> None:
        for obj in nearby(visit.payload, budget=2000, ends=100):
            if not reflect.is_container(obj) and not reflect.is_a(obj, type):
                visit.parts[id(obj)] = [link.target for link in links(obj, both_ends(100)) if link.step.kind != "class"]

    def unpickler(self, file: Any) -> Any:
        raise TypeError("nothing was pickled")
