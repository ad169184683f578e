"""What a pool's worker is told about its task. Workers import this module."""

from __future__ import annotations

import functools
import types
from typing import Any, NamedTuple

from ipython_pickleviz.report.facts import Behaviour


class Task(NamedTuple):
    does: Behaviour
    label: str
    target: str
    name: str
    """Of the user's function."""
    chunked: bool
    """True if a worker answers with a list of that function's results."""
    executor: str = "concurrent.futures.process"
    """The module whose ``_sendback_result`` sends an executor's results."""
    cloudpickler: str = ""
    """``module:function`` for the class that pickles results, where that is not multiprocessing's own."""


def name_of(function: Any) -> str:
    function = function.func if type(function) is functools.partial else function
    named = type(function) in (types.FunctionType, types.MethodType, types.BuiltinFunctionType)
    return function.__name__ if named else "task"
