"""Turn a part of an item into plain data before a worker sends it back."""

from __future__ import annotations

from ipython_pickleviz.known.types import known
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Wrap
from ipython_pickleviz.repair.request import Request, fixer


@fixer("return-plain-data")
def plain_item(request: Request) -> Change | None:
    """Convert the object at the place where it is put into the item."""
    plain = known([request.blamed.type]).plain if request.culprit.stage == "return" else None
    place = request.tracer.placing(request.index) if plain else None
    if plain is None or place is None:
        return None
    before, after, what = plain
    short = request.blamed.type.rpartition(".")[2]
    return Change(
        f"Return plain data in place of the `{short}`", [f"It arrives as {what}."], [Wrap(place, before, after)]
    )
