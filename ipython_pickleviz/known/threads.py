"""What threads coordinate with."""

from __future__ import annotations

from ipython_pickleviz.known.record import PLAIN, KnownType, StandIn

_OWN_LOCK = "Each process gets a lock of its own, which does not keep other processes out."
_OWN_COPY = "Each process gets a copy of its own, so nothing passes through it between processes."

LOCK = KnownType(("_thread.lock",), stand_in=StandIn(None, "<threading>.Lock()", "type(<threading>.Lock())", _OWN_LOCK))
RLOCK = KnownType(
    ("_thread.RLock",), stand_in=StandIn(None, "<threading>.RLock()", "type(<threading>.RLock())", _OWN_LOCK)
)
LOCAL = KnownType(
    ("_thread._local",),
    stand_in=StandIn(
        f"{{k: v for k, v in vars($).items() if isinstance(v, {PLAIN})}}",
        "<threading>.local()",
        "<threading>.local",
        "Workers get the plain values that it holds, and nothing else.",
        "vars(@).update($)",
        faithful=True,
    ),
)
EVENT = KnownType(
    ("threading.Event",),
    stand_in=StandIn(
        "$.is_set()", "<threading>.Event()", "<threading>.Event", _OWN_COPY, "if $:\n    @.set()", faithful=True
    ),
)
_REFILL = "for item in $[1]:\n    @.put(item)"
QUEUES = tuple(
    KnownType(
        (f"queue.{kind}",),
        stand_in=StandIn("($.maxsize, list($.queue))", f"<queue>.{kind}($[0])", "", _OWN_COPY, _REFILL, faithful=True),
    )
    for kind in ("Queue", "LifoQueue", "PriorityQueue")
)
PROGRAM = KnownType(("subprocess.Popen",), whole=False, starts_afresh=True)
LOOP = KnownType(("asyncio.events.AbstractEventLoop",), "concurrency")
