"""NumPy: size large arrays instead of copying them."""

from __future__ import annotations

import sys
from typing import Any

from ipython_pickleviz.trial.job import Adapter, Reducer, Visit

_LARGE = 1 << 16


class Arrays(Adapter):
    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        numpy: Any = sys.modules.get("numpy")
        if numpy is None or (cls is not numpy.ndarray and cls is not numpy.memmap):
            return None

        def reduce(array: Any) -> Any:
            if array.nbytes < _LARGE or array.dtype.hasobject or array.dtype.kind == "T":
                return NotImplemented
            private = visit.isolated and array.flags.owndata  # the child's pages are its own already
            return visit.stand_in(array, array.nbytes, lambda: array if private else array.copy(), array.dtype)

        return reduce
