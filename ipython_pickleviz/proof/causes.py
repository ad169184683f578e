"""The likely cause of a difference, from what the two sides were seen to have."""

from __future__ import annotations

import locale
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.proof.hazards import is_shared_memory, names_in
from ipython_pickleviz.proof.sides import Side
from ipython_pickleviz.recording.items import is_instance_of
from ipython_pickleviz.recording.randomness import generator_kind, is_global
from ipython_pickleviz.recording.reach import CACHED_FUNCTION, Reach
from ipython_pickleviz.recording.record import name_in
from ipython_pickleviz.recording.usage import fetch_code

UNSPLIT = "nothing splits the stream among them; `get_worker_info()` tells each which part to take"
WRONG_SPLIT = "the workers' parts of the stream do not fit together; split it first, and shuffle afterwards"
REMEMBERED = "(…)"
"""In a path, it stands for the call of a function whose cache has the result."""
_SETTINGS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "`torch.set_default_dtype`": ("torch", lambda torch: torch.get_default_dtype()),
    "`torch.set_grad_enabled`": ("torch", lambda torch: torch.is_grad_enabled()),
    "`numpy.seterr`": ("numpy", lambda numpy: numpy.geterr()),
    "`numpy.set_printoptions`": ("numpy", lambda numpy: numpy.get_printoptions()["precision"]),
    "`decimal.getcontext()`": ("decimal", lambda decimal: (decimal.getcontext().prec, decimal.getcontext().rounding)),
    "`csv.field_size_limit`": ("csv", lambda csv: csv.field_size_limit()),
    "`locale.setlocale`": ("locale", lambda _: locale.setlocale(locale.LC_ALL)),
    "`warnings.simplefilter`": ("warnings", lambda warnings: _raised_warnings(warnings.filters)),
    "`os.chdir`": ("os", lambda _: os.getcwd()),
}
_ENTROPY = ("default_rng", "RandomState", "Random", "SystemRandom", "seed", "urandom")
_CHANGE_NUMBERS = ("`torch.set_default_dtype`", "`decimal.getcontext()`")
_CHANGE_RARE_ITEMS = (*_CHANGE_NUMBERS, "`numpy.seterr`", "`warnings.simplefilter`", "`csv.field_size_limit`")


def _raised_warnings(filters: Iterable[Any]) -> list[str]:
    """Libraries make errors of some of their own as they are imported, so only Python's count."""
    kinds = (kind for action, _, kind, *_ in filters if action == "error")
    return sorted(kind.__name__ for kind in kinds if kind.__module__ == "builtins")


def settings() -> dict[str, str]:
    """The settings of this process that a new one does not inherit, by the call that makes each."""
    return {name: repr(read(sys.modules[it])) for name, (it, read) in _SETTINGS.items() if it in sys.modules}


def fault_in_code(reach: Reach) -> str:
    """Say what, in the user's code, is all but sure to work otherwise in a new process."""
    for function in reach.users_functions:
        name = function.__qualname__
        if "hash" in bytecode.global_names(function.__code__) and function.__name__ != "__hash__":
            return (
                f"`{name}` calls `hash()`, which gives other numbers for text in each new process; "
                "use `zlib.crc32` or `hashlib` in its place"
            )
        if "__subclasses__" in names_in(function):
            return f"`{name}` calls `__subclasses__()`, and a worker has only the classes that it is sent"
    return ""


def draws_entropy(reach: Reach) -> bool:
    return any(name in _ENTROPY for function in reach.users_functions for name in names_in(function))


def fault_of_tasks(reach: Reach, *, is_split: bool) -> str:
    """For tasks that cannot be run: say what is all but sure to go wrong because each worker has a copy.

    ``is_split`` is true if they are known to go to more than one worker.
    """
    code = fetch_code(reach)
    for route, reached in reach.found.items():
        if len(route) == 1:
            continue
        if is_global(route) and can_be_filled(reached.obj) and name_in(route) in code.collects:
            return lost_writes(name_in(route))
        is_seeded_anew = name_in(route) in code.writes or any("seed" in names_in(it) for it in reach.users_functions)
        is_drawn_from = generator_kind(reached.obj) and reached.holder and origins.is_users(reached.holder.obj)
        if is_split and is_drawn_from and not is_seeded_anew:
            return _copied_for_tasks(name_in(route))
    return ""


def can_be_filled(obj: object) -> bool:
    """Whether it is a container or an array of which a worker fills only its own copy."""
    is_own_array = is_instance_of(obj, "numpy", "ndarray") and not is_shared_memory(obj)
    return is_own_array or reflect.is_a(obj, list, dict, set, deque)


def lost_writes(name: str) -> str:
    return f"the tasks write to `{name}`, and that stays in the worker's copy; return the values"


def suspects(reach: Reach) -> str:
    """Say what else may."""
    for route, reached in reach.found.items():
        if type(reached.obj) is CACHED_FUNCTION and reached.obj.cache_info().currsize:
            return f"`{name_in(route)}` has results in its cache here, and a worker computes them anew"
    sets = [f"`{name_in(route)}` is" for route, reached in reach.found.items() if _is_set_of_text(reached.obj)]
    sets += [f"`{function.__qualname__}` makes" for function in reach.users_functions if _makes_a_set(function)]
    return f"{sets[0]} a set, whose order is another in each new process; use `sorted()`" if sets else ""


def _is_set_of_text(obj: Any) -> bool:
    return reflect.is_a(obj, set, frozenset) and len(obj) > 1 and not reflect.is_a(next(iter(obj)), int, float)


def _makes_a_set(function: types.FunctionType) -> bool:
    steps = bytecode.operations(function.__code__)
    return "set" in bytecode.global_names(function.__code__) or any(step.opname == "BUILD_SET" for step in steps)


def _copied_cursor(name: str) -> str:
    return (
        f"each worker has its own copy of `{name}`, and goes on from the same place; make each item depend on its "
        "index alone, or seed each worker in `worker_init_fn`"
    )


def _copied_for_tasks(name: str) -> str:
    return f"the tasks change `{name}`, and each worker has a copy; make a result depend on the task's arguments alone"


def _unequal(here: Side, workers: Side, names: Iterable[str]) -> list[str]:
    known = (name for name in names if name in here.settings and name in workers.settings)
    return [name for name in known if here.settings[name] != workers.settings[name]]


def _lacking(here: Side, workers: Side, names: Iterable[str]) -> str:
    unequal = _unequal(here, workers, names)
    return f"a new process lacks what {unequal[0]} has set here; set it again in each worker" if unequal else ""


def lacking_settings(here: Side, workers: Side) -> list[str]:
    """A sentence for each setting that has not changed the results that were compared, but may change others."""
    unequal = _unequal(here, workers, _CHANGE_RARE_ITEMS)
    return [f"Workers lack what {name} has set here, which may change other {workers.noun}s" for name in unequal]


def near_certain_cause(here: Side, workers: Side) -> str:
    """What is reason enough to refuse a repair whose results could not be compared."""
    return (_lacking(here, workers, _CHANGE_NUMBERS) or here.fault_in_code) if workers.is_new_process else ""


def likely_cause(here: Side, workers: Side, worker: int) -> str:
    """``worker`` is the one that gave the first result that differs. The first has started where this process did."""
    if worker and not workers.is_stream and (carried := workers.carried or here.carried):
        return _copied_for_tasks(carried) if workers.noun == "task" else _copied_cursor(carried)
    if not workers.is_new_process:
        return ""
    cause = near_certain_cause(here, workers) or here.suspects or _lacking(here, workers, _SETTINGS)
    return cause or "none was seen, but a new process may lack a setting that was made in this one"


def cause_in_state(path: str, how: str) -> str:
    if REMEMBERED in path:
        return "it has that result in its cache here, and a worker computes it anew"
    return "pickling leaves this attribute out" if how == "is missing" and not path.endswith(("]", ">")) else ""
