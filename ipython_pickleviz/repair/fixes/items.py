"""Turn a part of an item into plain data before a worker sends it back."""

from __future__ import annotations

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Wrap
from ipython_pickleviz.repair.request import Request

_ARRAYS = ("dict(", ")", "a dict of arrays, which are all read at once")
_PLAIN = {
    "sqlite3.Row": ("dict(", ")", "a dict, whose values have names but no positions"),
    "memoryview": ("bytes(", ")", "a copy of its bytes"),
    "mappingproxy": ("dict(", ")", "a dict, which can be changed"),
    "h5py._hl.dataset.Dataset": ("", "[()]", "an array, which is read at once"),
    "numpy.lib.npyio.NpzFile": _ARRAYS,
    "numpy.lib._npyio_impl.NpzFile": _ARRAYS,
}


def plain_item(request: Request) -> Change | None:
    """Convert the object at the place where it is put into the item."""
    plain = _PLAIN.get(request.blamed.type) if request.culprit.stage == "return" else None
    place = request.tracer.placing(request.index) if plain else None
    if plain is None or place is None:
        return None
    before, after, what = plain
    short = request.blamed.type.rpartition(".")[2]
    return Change(
        f"Return plain data in place of the `{short}`", [f"It arrives as {what}."], [Wrap(place, before, after)]
    )
