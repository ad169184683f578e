"""Name a function and what it is called with."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ipython_pickleviz.boundaries.core.carriers import unwrapped
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.arguments import Argument


def call_arguments(scope: Scope, name: str, function: object, args: Any = (), kwargs: Any = None) -> list[Argument]:
    """A function and what it is called with. An argument that has a variable of its own goes by that."""
    found = [] if function is None else [scope.argument(name, unwrapped(function))]
    if scope.variable(args) or len(args) > 8:
        found.append(scope.argument("args", args))
    else:
        values = [(f"args[{at}]", value) for at, value in enumerate(args) if not reflect.is_scalar(value)]
        found += [scope.argument("args", value, (path, False)) for path, value in values]
    pairs = [(key, value) for key, value in (kwargs or {}).items() if not reflect.is_scalar(value)]
    return found + [scope.argument(key, value) for key, value in pairs]


def by_name(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call. Empty for one that the library is about to reject."""
    if (names := _plain_names(function, len(args), tuple(kwargs))) is not None:
        return dict(zip(names, (*args, *kwargs.values()), strict=True))
    try:
        return dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    except TypeError:
        return {}


@functools.lru_cache(64)
def _plain_names(function: Callable[..., Any], positional: int, keywords: tuple[str, ...]) -> tuple[str, ...] | None:
    """Binding is slow, so it is done once for calls of one shape. ``None`` unless each argument has a parameter."""
    signature = inspect.signature(function)
    if any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in signature.parameters.values()):
        return None
    try:
        signature.bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return None
    return (*list(signature.parameters)[:positional], *keywords)
