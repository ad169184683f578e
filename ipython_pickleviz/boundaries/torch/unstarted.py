"""A loader that has been built and not iterated yet, held in a way that keeps none of its data alive."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable
from typing import Any

from ipython_pickleviz.objects import reflect

SENT = ("dataset", "collate_fn", "worker_init_fn")
_SETTINGS = ("num_workers", "multiprocessing_context", "batch_size")
_GONE = object()


class UnstartedLoader:
    def __init__(self, loader: Any) -> None:
        self._loader, self._name = weakref.ref(loader), reflect.class_qualname(type(loader))
        self._sent = {name: _held(getattr(loader, name)) for name in SENT}
        self._settings = {name: getattr(loader, name) for name in _SETTINGS}
        self._settings["batch_sampler"] = None if loader.batch_sampler is None else ()

    def loader(self) -> Any:
        """The loader or, if it is gone, an object with the same attributes. ``None`` if its dataset is gone too."""
        if (loader := self._loader()) is not None:
            return loader
        sent = {name: value() for name, value in self._sent.items()}
        if any(value is _GONE for value in sent.values()):
            return None
        stand_in = type(self._name, (), {})()
        vars(stand_in).update(sent, **self._settings)
        return stand_in

    def is_wrapped_by(self, other: Any) -> bool:
        """Whether a loader was built in its place, as Accelerate and Lightning do."""
        loader = self._loader()
        datasets = other.dataset, reflect.instance_dict(other.dataset).get("dataset")
        return loader is not None and loader is not other and any(loader.dataset is each for each in datasets)


def _held(value: Any) -> Callable[[], object]:
    if value is None or (type(value) is types.FunctionType and not value.__closure__ and not value.__defaults__):
        return lambda: value
    try:
        reference = weakref.WeakMethod(value) if type(value) is types.MethodType else weakref.ref(value)
    except TypeError:  # a list, say
        return lambda: _GONE
    return lambda: _GONE if (found := reference()) is None else found
