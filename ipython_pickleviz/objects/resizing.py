"""Outside a forked child, another thread may resize a container while we read it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from ipython_pickleviz.objects import origins, reflect

_ADVICE = "which can break its pickling; pause that thread and check again"
BY_A_THREAD = f"another thread changed it during the check, {_ADVICE}"
BY_A_THREAD_OR_HOOK = f"another thread (or its own `__getstate__`) changed it during the check, {_ADVICE}"


def is_change(error: BaseException) -> bool:
    return type(error) is RuntimeError and "during iteration" in str(error)


def is_change_under_the_pickler(error: BaseException) -> bool:
    """Whether a resized container broke a loop in the pickler, and not one in the user's own hook."""
    if not is_change(error):
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return origins.module_origin(reflect.text(frame.f_globals.get("__name__"))) in ("stdlib", "installed")


def lazy_iter(read: Callable[[Any], Iterable[Any]], container: object) -> Iterator[Any]:
    """Call ``read`` only at the first ``next``, so that no thread switch comes before C code that consumes it all."""
    return chain.from_iterable(map(read, [container]))
