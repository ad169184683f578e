"""Judge what a worker saw after a repair against what copies of the parent saw before it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ipython_pickleviz.proof.differences import Differences, differences
from ipython_pickleviz.proof.state import Weight
from ipython_pickleviz.proof.view import View

_EVERYTHING: tuple[Weight, ...] = ("data", "module", "detail")
_SHOWN = 3
_OPAQUE = "is made anew in the worker, or has state that cannot be read"


@dataclass(frozen=True)
class Proof:
    """What came of comparing. ``text`` says what was compared, where it differs, or why it could not be compared."""

    outcome: Literal["same", "different", "unknown"]
    text: str
    unsteady: bool = False
    """True if all was fetched, but differs from run to run."""


def judge(before: View, again: View, after: View) -> Proof:
    """``again`` is a second copy of the parent. What differs between the two copies proves nothing."""
    if after.unsendable:
        return Proof("unknown", f"the objects still do not get through: {after.unsendable}")
    if before.unsendable or (before.state is None and before.items is None):
        return Proof("unknown", _why_no_items(before) or before.unsendable)
    if after.raised and before.items is not None:
        return Proof("different", f"{after.worker} raised {after.raised}, and the notebook's own objects do not")
    items = _steady(before, again, after, "items", _EVERYTHING)
    state = _steady(before, again, after, "state", ("data",) if items else ("data", "module"))
    for found in (part[0].found for part in (state, items) if part):
        for path, how in found.items():
            return Proof("different", f"in {after.worker}, `{path}` {how}")
    if items and before.count != after.count:
        return Proof("different", f"{after.worker} gives {after.count} {_plural(after.noun)}, not {before.count}")
    if unsteady := [path for part in (state, items) if part for path in part[1]]:
        return Proof("unknown", f"{_listed(unsteady)} would differ between two runs of the notebook too")
    if reason := _why_no_items(before) or _why_no_items(after):
        return Proof("unknown", f"the {_plural(after.noun)} could not be fetched: {reason}")
    unknown = [path for part in (state, items) if part for path in part[0].unknown]
    if not after.count and (unknown or not state):
        return Proof(
            "unknown",
            f"no difference was found, but {_listed(unknown)} {_OPAQUE}"
            if unknown
            else f"there are no {_plural(after.noun)}",
        )
    same = ["state"] if state else []
    if after.count:
        same.append(f"first {_counted(after.count, after.noun)}")
    text = f"{after.worker} had the same {' and '.join(same)} as the notebook before the repair"
    if after.items is None:
        text += ", though no task was run in it"
    return Proof("same", text + (f" ({_listed(unknown)} could not be compared)" if unknown else ""))


def judge_items(view: Callable[[bool], View]) -> Proof:
    """``view`` fetches items in a worker, or else in a copy of this process. Each is asked again after a difference."""
    here, there = view(False), view(True)
    if reason := here.unsendable or _why_no_items(here) or there.refused:
        return Proof("unknown", f"fetching them here, {reason}" if here.raised else reason)
    if there.unsendable:
        return Proof("unknown", f"{there.worker} did not get to them ({there.unsendable})")
    if there.raised:
        if not view(True).raised or view(False).raised:
            return Proof("unknown", f"only some runs raise {there.raised}", unsteady=True)
        return Proof(
            "different", f"{there.worker} raised {there.raised} at `item {there.failed_at}`, and this process does not"
        )
    assert here.items is not None
    assert there.items is not None
    result = differences(here.items, there.items, _EVERYTHING)
    if not result.found and here.count == there.count:
        if not here.count:
            return Proof("unknown", "there are no items", unsteady=True)
        rest = f" ({_listed(result.unknown)} could not be compared)" if result.unknown else ""
        return Proof("same", f"{there.worker} gave the same first {_counted(here.count, 'item')} as this process{rest}")
    twins = [(here, view(False)), (there, view(True))]
    varying = [
        path
        for one, two in twins
        if one.items and two.items
        for path in differences(one.items, two.items, _EVERYTHING).found
    ]
    # Chance may repeat a value, so what varies in one item excuses the same place in all.
    places = tuple(set(map(_within_item, varying)))
    for path, how in result.found.items():
        if not _within_item(path).startswith(places):
            return Proof("different", f"in {there.worker}, `{path}` {how}")
    if not varying and all(one.count == two.count for one, two in twins):
        return Proof("different", f"{there.worker} gives {there.count} items, not {here.count}")
    return Proof(
        "unknown", f"{_listed(varying) or 'their number'} would differ between two runs here too", unsteady=True
    )


def _steady(
    before: View, again: View, after: View, what: str, counted: Sequence[Weight]
) -> tuple[Differences, list[str]] | None:
    """The differences, and apart from them those that a second copy of the parent has too."""
    old, twin, new = (getattr(view, what) for view in (before, again, after))
    if old is None or new is None:
        return None
    result = differences(old, new, counted)
    varying = tuple(differences(old, twin, counted).found) if twin is not None and result.found else ()
    unsteady = [path for path in result.found if path.startswith(varying)]
    for path in unsteady:
        del result.found[path]
    return result, unsteady


def _within_item(path: str) -> str:
    return re.sub(r"^item \d+", "", path)


def _why_no_items(view: View) -> str:
    return view.refused or (view.raised and f"it raised {view.raised}")


def _counted(number: int, noun: str) -> str:
    return noun if number == 1 else f"{number} {_plural(noun)}"


def _plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("h") else "s")


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else ""
    return ", ".join(f"`{path[:100]}`" for path in paths[:_SHOWN]) + more
