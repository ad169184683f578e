"""NumPy: size large arrays instead of copying them."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from ipython_pickleviz.boundaries.adapters.lending import write_risk
from ipython_pickleviz.trial.job import Adapter, Reducer, Visit

_LARGE = 1 << 16


class Arrays(Adapter):
    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        numpy: Any = sys.modules.get("numpy")
        if numpy is None or (cls is not numpy.ndarray and cls is not numpy.memmap):
            return None

        def rebuild(array: Any) -> Any:
            if visit.isolated and array.flags.owndata:  # the child's pages are its own already
                return array
            if not visit.may_lend or write_risk(visit) == "all":
                visit.copied_bytes += array.nbytes
                return array.copy()
            visit.has_lent = True
            return numpy.lib.stride_tricks.as_strided(array, subok=True, writeable=False)

        def reduce(array: Any) -> Any:
            if array.nbytes < _LARGE or array.dtype.hasobject or array.dtype.kind == "T":
                return NotImplemented
            return visit.stand_in(array, array.nbytes, partial(rebuild, array), array.dtype)

        return reduce
