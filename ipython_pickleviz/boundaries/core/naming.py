"""Find the user's own names for objects, and the user's own frames."""

from __future__ import annotations

import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile

from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import leading, links
from ipython_pickleviz.report.facts import Place
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.locating.describe import follow, is_user_name

_OPTIMIZED = 1
_FRAMES = 20
_SEARCHED = 3000
_TO_THE_SHELL = ("exit", "quit", "get_ipython")
Expression = tuple[str, bool]
"""Source code, and whether it gives the object in the user's scope."""


def is_users(frame: types.FrameType) -> bool:
    return origins.file_origin(frame.f_code.co_filename) == "user" and frame.f_code.co_filename != "<string>"


def user_frames() -> Iterator[types.FrameType]:
    """From the innermost outwards."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame):
            yield frame
        frame = frame.f_back


def library_frames() -> list[types.FrameType]:
    """Those below the user's innermost call, from that call inwards."""
    running = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return list(takewhile(lambda frame: not is_users(frame), running))[::-1]


def user_stack() -> tuple[Place, ...]:
    return tuple(Place(frame.f_code.co_filename, frame.f_lineno or 0) for frame in islice(user_frames(), _FRAMES))


def locals_of(frame: types.FrameType) -> dict[str, object]:
    """A frame's variables, read in a way that keeps none of them alive afterwards."""
    snapshot = frame.f_locals
    found = dict(snapshot)
    code = frame.f_code
    # Before Python 3.13 the frame keeps the snapshot. It is left alone if the user holds it too, from `locals()`.
    if sys.version_info < (3, 13) and code.co_flags & _OPTIMIZED and sys.getrefcount(snapshot) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found


def variables_of(frame: types.FrameType) -> dict[str, object]:
    return {**frame.f_globals, **locals_of(frame)}


@dataclass(frozen=True)
class Scope:
    """The variables in which paths are evaluated."""

    variables: Mapping[str, object]
    inner: tuple[Mapping[str, object], ...] = ()
    """The locals of the user's running functions, which name things though no cell can reach them."""
    mentioned: frozenset[str] = field(default_factory=frozenset)
    """The names in the code that is running, which win over other names for the same object."""
    stack: tuple[Place, ...] = ()

    @classmethod
    def here(cls, variables: Mapping[str, object], traceback: list[tuple[types.FrameType, int]] | None = None) -> Scope:
        """Of the user's running frames, or of those in a traceback, given innermost first with their lines."""
        running = ((frame, frame.f_lineno or 0) for frame in user_frames())
        lines = list(islice((entry for entry in traceback or running if is_users(entry[0])), _FRAMES))
        frames = [frame for frame, _ in lines]
        inner = tuple(locals_of(frame) for frame in frames if frame.f_code.co_flags & _OPTIMIZED)
        mentioned = frozenset(name for frame in frames for name in (*frame.f_code.co_names, *frame.f_code.co_varnames))
        return cls(variables, inner, mentioned, tuple(Place(frame.f_code.co_filename, line) for frame, line in lines))

    def variable(self, obj: object, preferred: str = "", within: Mapping[str, object] | None = None) -> str:
        pairs = list((self.variables if within is None else within).items())
        names = [name for name, value in pairs if value is obj and is_user_name(name)]
        if not names or obj is None:
            return ""
        return min(names, key=lambda name: (name not in self.mentioned, name != preferred, name.startswith("_")))

    def expression(self, obj: object, fallback: str) -> Expression:
        """A variable; else a short way from one; else a local's name or ``fallback``, which are not exact."""
        if name := self.variable(obj, fallback) or self._nearby(obj):
            return name, True
        if type(obj) is types.MethodType and (owner := self.variable(obj.__self__)):
            method = reflect.text(getattr(obj.__func__, "__name__", None))
            if reflect.class_attribute(type(obj.__self__), method) is obj.__func__:
                return f"{owner}.{method}", True
        return next(filter(None, (self.variable(obj, fallback, within) for within in self.inner)), fallback), False

    def argument(self, name: str, value: object, through: Expression | None = None, shown: object = None) -> Argument:
        """``through`` leads to the value by way of its loader, for a value that has no variable."""
        subject = value if shown is None else shown
        if variable := self.variable(subject, name):
            return Argument(name, value, variable, True, shown)
        if through is not None and through[1]:
            return Argument(name, value, *through, shown)
        return Argument(name, value, *self.expression(subject, through[0] if through else name), shown)

    def _nearby(self, obj: object) -> str:
        if reflect.is_scalar(obj):
            return ""
        opaque = (type, types.ModuleType, types.FunctionType)
        pairs = sorted(self.variables.items(), key=lambda pair: pair[0] not in self.mentioned)
        level = [(name, value) for name, value in pairs if is_user_name(name) and name not in _TO_THE_SHELL]
        seen: set[int] = set()
        for _ in range(3):
            below: list[tuple[str, object]] = []
            for path, holder in level:
                if id(holder) in seen or len(seen) + len(below) > _SEARCHED or reflect.is_a(holder, *opaque):
                    continue
                seen.add(id(holder))
                is_librarys = origins.definition_of(holder).origin == "installed"
                for link in links(holder, leading(20)):
                    if is_librarys and link.step.label.startswith("._"):
                        continue
                    onward, exact = follow(path, True, link)
                    if exact and link.target is obj:
                        return onward
                    if exact and link.step.kind != "class" and not reflect.is_scalar(link.target):
                        below.append((onward, link.target))
            level = below
        return ""
