"""Python's own unpickler, made to note a failing step and carry on."""

from __future__ import annotations

import gc
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from ipython_pickleviz.objects import reflect

# For each opcode that runs an object's code: how many operands it takes, or None for all since the mark.
_MAKERS = {pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3, pickle.STACK_GLOBAL: 2, pickle.FROZENSET: None}
_FILLERS = {
    pickle.BUILD: 1,
    pickle.APPEND: 1,
    pickle.SETITEM: 2,
    pickle.APPENDS: None,
    pickle.SETITEMS: None,
    pickle.ADDITEMS: None,
}
_KEYS = frozenset(map(id, (str, int)))
_Base: Any = pickle._Unpickler


class Step(NamedTuple):
    """One opcode that failed."""

    given: list[Any]
    makes: bool
    """True if it was to make an object, false if it was to fill one."""


class CarefulLoader(_Base):  # type: ignore[misc]
    """An unpickler that calls ``failed`` for each step that raises, and then carries on."""

    def __init__(self, data: bytes) -> None:
        self.file = io.BytesIO(data)
        super().__init__(self.file)
        self._broken: dict[int, object] = {}
        self.dispatch = {**_Base.dispatch, pickle.BUILD[0]: _build}
        for code, operands in (_MAKERS | _FILLERS).items():
            self.dispatch[code[0]] = _careful(self.dispatch[code[0]], operands, makes=code in _MAKERS)

    def attempt(self, opcode: Callable[[Any], None]) -> None:
        opcode(self)

    def substitute(self, step: Step) -> object:
        """What takes the place of an object that could not be made."""
        return types.SimpleNamespace()

    def failed(self, step: Step, rebuilt: object, error: BaseException) -> None:
        raise error

    def uses_broken_object(self, operands: list[object]) -> bool:
        """Whether a step was given an object that has failed already, and so should not be reported too."""
        level = operands
        for _ in range(6 if self._broken else 0):
            if not self._broken.keys().isdisjoint(map(id, level)):
                return True
            opaque = (type, types.ModuleType, types.FunctionType)
            level = gc.get_referents(*(obj for obj in level[:10_000] if not reflect.is_a(obj, *opaque)))
        return False


def _build(loader: CarefulLoader) -> None:
    """Fail on a ``__setstate__`` of ``None``, as the C unpickler does. Older pure-Python ones ignore it."""
    try:
        setstate = loader.stack[-2].__setstate__
    except AttributeError:
        loader.load_build()
    else:
        setstate(loader.stack.pop())


def _cannot_fail(container: object, given: list[Any]) -> bool:
    """Filling a plain list, or a plain dict under plain keys, runs no object's code."""
    return type(container) is list or (type(container) is dict and _KEYS.issuperset(map(id, map(type, given[::2]))))


def _careful(opcode: Callable[[Any], None], operands: int | None, *, makes: bool) -> Callable[[CarefulLoader], None]:
    def run(loader: CarefulLoader) -> None:
        stack = loader.stack if operands is not None else loader.metastack[-1]
        if not makes and operands is None and _cannot_fail(stack[-1], loader.stack):
            opcode(loader)
            return
        height = len(stack) - (operands or 0)
        step = Step(stack[height:] if operands is not None else loader.stack, makes)
        marks = len(loader.metastack) if operands is not None else len(loader.metastack) - 1
        try:
            loader.attempt(opcode)
        except BaseException as error:
            del loader.metastack[marks:], stack[height:]
            loader.stack, loader.append = stack, stack.append
            if makes:
                stack.append(loader.substitute(step))
            loader.failed(step, stack[-1], error)
            loader._broken[id(stack[-1])] = stack[-1]

    return run
