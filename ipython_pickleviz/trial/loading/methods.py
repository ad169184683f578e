"""Bound methods that load without an error, but as another function."""

from __future__ import annotations

import types
from typing import Any

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Visit


def find_replaced(visit: Visit) -> None:
    """Record each function of the user's that one object has in place of its class's method."""
    for method in visit.instances("method"):
        is_looked_up = any(part is getattr for part in visit.view(method))
        if is_looked_up and _hides_method_of_class(method):
            visit.fail(method, "replaced-method", stage="load", details=Details(goes_on=True))


def _hides_method_of_class(method: Any) -> bool:
    function, owner = method.__func__, method.__self__
    if type(function) is not types.FunctionType or not origins.is_users(function):
        return False
    if not any(value is method for value in reflect.instance_dict(owner).values()):
        return False
    found = reflect.class_attribute(type(owner), function.__name__)
    return type(found) is types.FunctionType and _source_name(found) != _source_name(function)


def _source_name(function: types.FunctionType) -> tuple[str, str]:
    """Equal for two runs of one cell, and not for a wrapper that has taken a function's name."""
    return function.__qualname__, function.__code__.co_name
