"""A lock that another thread held at the fork is never released in the child. So fork again after a stall."""

from __future__ import annotations

import ctypes
import threading
import time

from ipython_pickleviz.trial.runners.other_threads import has_company

_SECONDS = 10
"""How long children are replaced. After that one is left to finish, since a hook may simply sleep."""


class Stalls:
    """Tells when a child has used no processor time for a while."""

    def __init__(self, timeout: float) -> None:
        self._until = time.monotonic() + min(timeout, _SECONDS) if threading.active_count() > 1 else 0
        self._patience = 0.05 if has_company() else 1  # the kernel's own threads seldom hold a lock
        self._seen, self._since = (0, 0.0), 0.0

    def is_stalled(self, child: int) -> bool:
        now, clock = time.monotonic(), ctypes.c_int()
        if now > self._until or ctypes.CDLL(None).clock_getcpuclockid(child, ctypes.byref(clock)):
            return False
        if (seen := (child, time.clock_gettime(clock.value))) != self._seen:
            self._seen, self._since = seen, now
        return now - self._since > self._patience
