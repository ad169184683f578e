"""A message could not be loaded, and its original is in another process. Load what can be, to show the rest."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.loading.stepwise import CarefulLoader, Step


class Salvager(CarefulLoader):
    """Puts an empty instance of the right class in the place of each object that cannot be rebuilt."""

    def __init__(self, data: bytes, spent: Callable[[str], bool]) -> None:
        """``spent`` names the modules whose functions must not run twice, as they hand over a descriptor."""
        super().__init__(data)
        self._spent = spent
        self.failures: list[tuple[object, str]] = []

    def find_class(self, module: str, name: str) -> Any:
        if self._spent(module):
            return _Resource
        try:
            return pickle.Unpickler.find_class(pickle.Unpickler(self.file), module, name)
        except Exception as error:
            missing = type(name.rpartition(".")[2], (_Resource,), {"__module__": module, "__qualname__": name})
            self.failures.append((missing, reflect.error_text(error)))
            return missing

    def substitute(self, step: Step) -> object:
        cls = step.given[0] if step.given and reflect.is_a(step.given[0], type) else None
        for base in reflect.mro(cls) if cls else ():
            if not base.__flags__ & (1 << 9):  # the first that is not written in Python
                with suppress(Exception):
                    return vars(base)["__new__"](cls)
        return _Resource()

    def failed(self, step: Step, rebuilt: object, error: BaseException) -> None:
        if not isinstance(error, Exception):
            raise error
        if not self.spoilt([rebuilt, *step.given]):
            self.failures.append((rebuilt, reflect.error_text(error)))


class _Resource:
    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __new__(cls, *_: object, **__: object) -> _Resource:
        return super().__new__(cls)

    def __setstate__(self, _: object) -> None:
        pass
