"""Runs of fixes that several rules list, each best first."""

from __future__ import annotations

from collections.abc import Callable

from ipython_pickleviz.repair.fixes import dynamic, entries, inside, items, iterators, lazy, library, narrowing, rebuild
from ipython_pickleviz.repair.request import Fixer, Request

NARROWED: tuple[Fixer, ...] = (narrowing.take_only_values, narrowing.pass_only_values)
OWN: tuple[Fixer, ...] = (
    items.plain_item,
    *NARROWED,
    rebuild.rebuild_attribute,
    inside.move_inside,
    inside.move_argument_inside,
)
"""Edits to the user's own class or function, which holds the culprit."""
REMADE: tuple[Fixer, ...] = (
    *OWN,
    library.register_reducer,
    entries.reopen_each,
    library.subclass,
    library.remake,
    iterators.fresh_copy,
    lazy.leave_behind,
)
"""Every way to do without sending the culprit itself."""
NAMED: tuple[Fixer, ...] = (dynamic.name_after_variable, dynamic.make_at_top)
"""Ways to give a class a name that can be looked up."""


def when(condition: Callable[[Request], object], *fixers: Fixer) -> tuple[Fixer, ...]:
    """Return fixers that decline unless the condition holds."""

    def guarded(fixer: Fixer) -> Fixer:
        return Fixer(fixer.id, lambda request: fixer(request) if condition(request) else None)

    return tuple(map(guarded, fixers))
