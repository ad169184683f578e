"""Read objects out of the frames of a traceback, without running the user's code again."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import FrameType, MethodType
from typing import Any

from ipython_pickleviz.boundaries.core.expressions import UNKNOWN, Reader
from ipython_pickleviz.boundaries.core.naming import is_users, locals_of
from ipython_pickleviz.objects import reflect

Frames = list[tuple[FrameType, int]]


def where(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


def calls_at(frame: FrameType, line: int) -> list[ast.Call]:
    """The calls around the line on which a frame stopped."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    if frame.f_code.co_filename.startswith("<timed ") and frame.f_back is not None:  # `%time` keeps its code to itself
        source = reflect.text(locals_of(frame.f_back).get("expr"))
    return [call for call in _calls(source) if call.lineno <= line <= (call.end_lineno or 0)]


@lru_cache(16)
def _calls(source: str) -> list[ast.Call]:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return []


def on_line(frames: Frames) -> Iterator[Any]:
    """The objects that the user's lines name, from the innermost frame outwards."""
    calls = ((Reader(frame), call) for frame, line in frames[::-1] if is_users(frame) for call in calls_at(frame, line))
    return iter({id(value): value for reader, call in calls for value in _named_by(call, reader)}.values())


def _named_by(node: ast.AST, reader: Reader) -> Iterator[object]:
    pending = [node]
    while pending:
        part = pending.pop(0)
        value = reader.value(part)
        if value is UNKNOWN or (type(value) is MethodType and part is getattr(node, "func", None)):
            pending += ast.iter_child_nodes(part)
        elif not reflect.is_a(value, type(sys), type) and not reflect.is_scalar(value):
            yield value
