"""Read objects out of the frames of a traceback, without running the user's code again."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from ipython_pickleviz.boundaries.core.naming import is_users, variables_of
from ipython_pickleviz.objects import reflect

Frames = list[tuple[FrameType, int]]


def where(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


def calls_in(frames: Frames) -> Iterator[tuple[FrameType, ast.Call]]:
    """The calls around the line on which each of the user's frames stopped, from the innermost frame outwards."""
    for frame, line in reversed(frames):
        if is_users(frame):
            with suppress(SyntaxError, ValueError):
                nodes = ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename))))
                calls = (node for node in nodes if isinstance(node, ast.Call))
                yield from ((frame, call) for call in calls if call.lineno <= line <= (call.end_lineno or 0))


def on_line(frames: Frames) -> Iterator[Any]:
    return iter({id(value): value for frame, call in calls_in(frames) for value in named_by(call, frame)}.values())


def named_by(node: ast.AST, frame: FrameType) -> Iterator[object]:
    """The objects that an expression names, found without evaluating it."""
    missing = object()

    def resolve(part: ast.AST) -> object:
        if isinstance(part, ast.Name):
            return variables.get(part.id, missing)
        if isinstance(part, ast.Attribute):
            return reflect.instance_dict(resolve(part.value)).get(part.attr, missing)
        return missing

    variables = variables_of(frame)
    pending = [node]
    while pending:
        part = pending.pop(0)
        if (value := resolve(part)) is missing:
            pending += ast.iter_child_nodes(part)
        elif not reflect.is_a(value, type(sys), type):
            yield value
