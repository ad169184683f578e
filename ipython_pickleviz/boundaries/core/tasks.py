"""What a pool's worker is told about its task. Workers import this module."""

from __future__ import annotations

import functools
import types
from typing import Any, NamedTuple


class Task(NamedTuple):
    label: str
    target: str
    name: str
    """Of the user's function."""
    chunked: bool
    """True if a worker answers with a list of that function's results."""

    @classmethod
    def of(cls, label: str, target: str, function: Any, *, chunked: bool) -> Task:
        function = function.func if type(function) is functools.partial else function
        named = type(function) in (types.FunctionType, types.MethodType, types.BuiltinFunctionType)
        return cls(label, target, function.__name__ if named else "task", chunked)
