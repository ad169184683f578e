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

    def __init__(self, data: bytes, is_single_use: Callable[[str], bool]) -> None:
        """``is_single_use`` tells the modules whose functions hand over a descriptor, and so must not run twice."""
        super().__init__(data)
        self._is_single_use = is_single_use
        self.failures: list[tuple[object, str]] = []

    def find_class(self, module: str, name: str) -> Any:
        if self._is_single_use(module):
            return _Placeholder
        try:
            return pickle.Unpickler.find_class(pickle.Unpickler(self.file), module, name)
        except Exception as error:
            missing = type(name.rpartition(".")[2], (_Placeholder,), {"__module__": module, "__qualname__": name})
            self.failures.append((missing, reflect.error_text(error)))
            return missing

    def substitute(self, step: Step) -> object:
        cls = step.given[0] if step.given and reflect.is_a(step.given[0], type) else None
        for base in reflect.mro(cls) if cls else ():
            if not base.__flags__ & (1 << 9):  # This is the first base that is not a heap type.
                with suppress(Exception):
                    return vars(base)["__new__"](cls)
        return _Placeholder()

    def failed(self, step: Step, rebuilt: object, error: BaseException) -> None:
        if not isinstance(error, Exception):
            raise error
        if not self.uses_broken_object([rebuilt, *step.given]):
            self.failures.append((rebuilt, reflect.error_text(error)))


class _Placeholder:
    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass
