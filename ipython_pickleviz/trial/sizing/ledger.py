"""Divide the bytes of a dump among its objects. Each object counts once, under one holder.

The objects near the top are opened here, and the C pickler measures what they hold: one by one, or in runs where a
container is long. Whatever then proves heavy is opened in a pass of its own.
"""

from __future__ import annotations

import math
import pickle
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.guards.limits import TimeUp
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.record import OverrunError
from ipython_pickleviz.trial.sizing.meter import Meter, References

SHORT, LEADING = 200, 25
"""A container of up to ``SHORT`` entries is measured entry by entry. Of a longer one, only ``LEADING`` are."""
_RUNS, _LEAST_RUN = 1000, 16
_HEAVY_SHARE, _SETTLED_SHARE = 0.009, 0.0005
"""Shares of the dump. A heavy object is always drawn, and a settled one is only a reference in later passes."""
_MIN_BYTES = 128
"""Below this size, a string is never reported as shared, nor a branch as heavy."""
_TOP, _TOP_BELOW = 128, 32
"""How many objects the first and the later passes open. More would make memo references longer than they were."""
_REFERENCE_BYTES, _CONTAINER_BYTES, _RUN_BYTES = 5, 3, 4
_LONGER_BY = 3
"""The bytes by which a long memo reference exceeds a short one."""
_TOLERANCE, _TOLERATED_BYTES = 0.01, 1000
"""A size that may be off by more than this share is an estimate, unless the whole dump is off by fewer bytes."""
_UNMEASURABLE = (OverrunError, RuntimeError, pickle.PicklingError)
"""Raised when a part is too deep, was changed by a thread, or failed in the real dump too."""


@dataclass(eq=False)
class _Account:
    obj: Any
    holder: _Account | None
    size: int = 0
    opened: bool = False
    estimated: bool = False
    borrows: bool = False
    """True for a long container whose entries were counted under another one."""

    def with_holders(self) -> Iterator[_Account]:
        at: _Account | None = self
        while at is not None:
            yield at
            at = at.holder

    def grow(self, size: int) -> None:
        for account in self.with_holders():
            account.size += size


class Ledger:
    """The size of each object. Unless ``thorough``, the longest container just gets the bytes that are left over."""

    def __init__(self, visit: Visit, *, thorough: bool) -> None:
        self._visit = visit
        self._names = {id(obj): (module, name) for obj, module, name in visit.named}
        self._failed = {id(failure.obj) for failure in visit.failures}
        self._accounts: dict[int, _Account] = {}
        self._settled: dict[int, object] = {}
        self._pending: deque[tuple[_Account, list[Any] | None]] = deque()
        self._bytes_left = 0
        self.heavy_bytes = max(visit.size * _HEAVY_SHARE, _MIN_BYTES)
        """The size from which an object is heavy."""
        self.heavy: set[int] = set()
        self.has_outliers = False
        """True if a heavy object lies far down a long container."""
        if visit.pickler is None or visit.over_budget:
            return
        with suppress(TimeUp, *_UNMEASURABLE), visit.clock.share(1 / 2):
            self._count_all(thorough=thorough)
            self._bytes_left = 3 * visit.sink.size + (4 << 20)
            while self._pending and self._bytes_left > 0:
                with suppress(*_UNMEASURABLE):
                    self._subdivide(*self._pending.popleft())

    def size(self, obj: object) -> int | None:
        account = self._accounts.get(id(obj))
        return None if account is None or account.holder is None else min(account.size, self._visit.size)

    def is_estimated(self, obj: object) -> bool:
        return id(obj) in self._accounts and self._accounts[id(obj)].estimated

    def borrows_entries(self, obj: object) -> bool:
        """Whether a long container holds the entries of another, under which their bytes are counted."""
        return id(obj) in self._accounts and self._accounts[id(obj)].borrows

    def is_counted_elsewhere(self, obj: object, holder: object) -> bool:
        """Whether the object's bytes are counted under another holder than this one."""
        account, above = self._accounts.get(id(obj)), self._accounts.get(id(holder))
        if account is None or above is None or (account.holder is None and id(obj) in self._failed):
            return False  # A culprit's placeholder is so small that it was mistaken for a reference.
        return above not in account.with_holders()

    def sizes(self, holder: object, room: int | None, objects: Sequence[object]) -> list[int | None]:
        """Return the sizes of a holder's parts, measuring any that are new. ``room`` is the holder's own size."""
        found = list(map(self.size, objects))
        unknown = [at for at, obj in enumerate(objects) if id(obj) not in self._accounts]
        if not unknown or room is None or self._bytes_left <= 0:
            return found
        above = self._accounts.get(id(holder)) or _Account(holder, None)
        meter = self._meter({id(holder): holder}, room)
        with suppress(*_UNMEASURABLE):
            for at in unknown:
                obj = objects[at]
                if id(obj) in self._accounts:  # It occurs twice among these objects.
                    found[at] = self.size(obj)
                    continue
                account = _leaf(obj, above, min(meter.measure(obj), room))
                if _is_tracked(obj):
                    self._accounts[id(obj)] = account
                found[at] = account.size if account.holder else None
        self._bytes_left -= meter.sink.size
        return found

    def measure_alone(self, obj: object) -> int | None:
        """Return the size of a temporary list of parts, without recording it."""
        with suppress(*_UNMEASURABLE):
            return Meter(self._visit, self._names, (), 2 * self._visit.sink.size).measure(obj)
        return None

    def _meter(self, top: dict[int, Any], room: int) -> Meter:
        return Meter(self._visit, self._names, (self._settled | top).values(), 2 * room + (1 << 16))

    def _count_all(self, *, thorough: bool) -> None:
        visit = self._visit
        root = _Account(visit.payload, None)
        sweep = _Pass(self, root, _TOP, visit.sink.size, finishes=thorough)
        skipped = max(sweep.long, key=lambda it: it.size * len(it.obj), default=None)
        if skipped is not None and len(skipped.obj) < _RUNS * 2:
            skipped = None
        for account in sweep.long:
            if account is not skipped:
                account.grow(sweep.finish(account))
        if skipped is None:
            self._reconcile(sweep, visit.size - root.size)
        else:
            skipped.grow(max(visit.size - root.size, 0))
            doubt = _LONGER_BY * sum(map(sum, sweep.references.values()))
            skipped.estimated = doubt > max(skipped.size * _TOLERANCE, _TOLERATED_BYTES)
        self._accounts[id(root.obj)] = root
        self._record(sweep.accounts, sweep.heavy_runs)

    def _reconcile(self, sweep: _Pass, missing: int) -> None:
        """Memo references differ in length from the real dump's. Give the difference to the containers with them."""
        wrong = {account: it.short if missing > 0 else it.long for account, it in sweep.references.items()}
        takers = {account: count for account, count in wrong.items() if count}
        total = sum(takers.values())
        explained = min(abs(missing), 2 * _LONGER_BY * total)  # The counts come from a sample, and may be too low.
        for account, count in takers.items():
            change = max(round(math.copysign(explained * count / total, missing)), -account.size // 2)
            account.grow(change)
            account.estimated = len(takers) > 1 and abs(change) > max(account.size * _TOLERANCE, _TOLERATED_BYTES)
        if (unexplained := abs(missing) - explained) > _TOLERATED_BYTES:
            for account in sweep.accounts.values():
                is_exact = account in sweep.references or not self._is_divisible(account.obj)
                account.estimated |= not is_exact and unexplained > self._visit.size * _TOLERANCE

    def _subdivide(self, account: _Account, run: list[Any] | None) -> None:
        if run is not None:
            meter = self._meter({}, account.size)
            self._bytes_left -= len(run)
            sizes = zip(run, map(meter.measure, run), strict=True)
            found = {id(obj): _Account(obj, account, size) for obj, size in sizes if size >= self.heavy_bytes}
            self._bytes_left -= meter.sink.size
            self.has_outliers |= bool(found)
            self._record(found, [])
            return
        known, holder = account.size, account.holder
        account.size, account.holder = 0, None
        self._bytes_left -= min(known, self._visit.sink.size // 10)
        try:
            sweep = _Pass(self, account, _TOP_BELOW, known, finishes=True)
            counted = account.size
        finally:
            account.size, account.holder = known, holder
        if counted > known * 1.05 + _MIN_BYTES:  # It shares objects with parts outside this pass.
            for inner in sweep.accounts.values():
                inner.size, inner.estimated = inner.size * known // counted, True
        self._bytes_left -= sweep.meter.sink.size
        self._record(sweep.accounts, sweep.heavy_runs)

    def _record(self, accounts: dict[int, _Account], runs: list[tuple[_Account, list[Any] | None]]) -> None:
        for key, account in accounts.items():
            if self._accounts.setdefault(key, account) is not account:
                continue
            if account.size >= max(self._visit.size * _SETTLED_SHARE, _MIN_BYTES):
                self._settled[key] = account.obj
            if account.size >= self.heavy_bytes:
                self.heavy.add(key)
                if not account.opened and self._is_divisible(account.obj):
                    self._pending.append((account, None))
        self._pending += runs

    def _is_divisible(self, obj: Any) -> bool:
        return not reflect.is_scalar(obj) and id(obj) not in self._visit.bulk and bool(self._visit.view(obj))


class _Pass:
    """One walk down from an object, with one pickler."""

    def __init__(self, ledger: Ledger, root: _Account, most: int, room: int, *, finishes: bool) -> None:
        self._ledger, self._finishes = ledger, finishes
        self.accounts: dict[int, _Account] = {}
        self.long: list[_Account] = []
        """The containers of which only the leading entries have been measured so far."""
        self.references: dict[_Account, References] = {}
        """An estimate for each long container that has been measured to its end."""
        self.heavy_runs: list[tuple[_Account, list[Any] | None]] = []
        top, self._holders = self._top(root.obj, most)
        self.meter = ledger._meter(top, room)
        self._open(root)

    def _parts(self, obj: Any) -> list[Any]:
        view = obj if reflect.is_container(obj) else self._ledger._visit.view(obj)
        most = LEADING if view is obj and len(view) > SHORT else None
        return list(chain.from_iterable(islice(view.items(), most)) if type(view) is dict else islice(view, most))

    def _top(self, root: Any, most: int) -> tuple[dict[int, Any], dict[int, int]]:
        """The objects to open, nearest first, and the holder under which each counts."""
        top, holders, pending = {id(root): root}, {}, deque([root])
        while pending and len(top) < most:
            obj = pending.popleft()
            new = (part for part in self._parts(obj) if id(part) not in top and id(part) not in self._ledger._accounts)
            width = _width(obj)
            for part in islice(filter(self._ledger._is_divisible, new), min(width, most - len(top))):
                top[id(part)], holders[id(part)] = part, id(obj)
                pending.append(part)
        return top, holders

    def _open(self, account: _Account) -> None:
        obj, account.opened = account.obj, True
        for part in self._parts(obj):
            key = id(part)
            if key in self.accounts or key in self._ledger._accounts or self._holders.get(key, id(obj)) != id(obj):
                account.size += 2
                continue
            if key in self._holders:
                inner = self.accounts[key] = _Account(part, account)
                self._open(inner)
            else:
                inner = _leaf(part, account, self.meter.measure(part))
                if _is_tracked(part):
                    self.accounts[key] = inner
            account.size += inner.size
        account.size += _CONTAINER_BYTES
        if reflect.is_container(obj) and len(obj) > SHORT:
            if self._finishes:  # In the order of the real dump, so that shared rows count under their first list.
                account.size += self.finish(account)
            else:
                self.long.append(account)

    def finish(self, account: _Account) -> int:
        """Measure the rest of a long container: the keys, if it is a dict, and the entries."""
        obj = account.obj
        if type(obj) is not dict:
            return self._measure_runs(account, obj)
        return self._measure_runs(account, obj.keys()) + self._measure_runs(account, obj.values())

    def _measure_runs(self, account: _Account, entries: Collection[Any]) -> int:
        step, rest = max(len(entries) // _RUNS, _LEAST_RUN), islice(entries, LEADING, None)
        total, is_first = 0, True
        while run := list(islice(rest, step)):
            if is_first:
                size, found = self.meter.measure_with_references(run)
                short, long = self.references.get(account, References())
                runs = len(entries) / step
                self.references[account] = References(short + found.short * runs, long + found.long * runs)
                account.borrows = sum(found) >= 0.95 * len(run) and len(set(map(id, run))) == len(run)
            else:
                size = self.meter.measure(run)
            total, is_first = total + size - _RUN_BYTES, False
            if size >= self._ledger.heavy_bytes:
                self.heavy_runs.append((account, run))
        if total > len(entries) * _REFERENCE_BYTES:  # The entries cost more than a reference each.
            account.borrows = False
        return total


def _width(obj: Any) -> int:
    """How many parts of an object a pass may open. Rows stay closed, since an earlier list may hold them too."""
    if type(obj) is dict:
        return 64 if len(obj) <= SHORT else 0
    return 0 if reflect.is_container(obj) and len(obj) > LEADING else 8


def _is_tracked(obj: Any) -> bool:
    """Whether an object gets an account. Numbers and short strings do not, since sharing them means nothing."""
    if reflect.is_scalar(obj):
        return type(obj) in (str, bytes, bytearray) and len(obj) >= _MIN_BYTES
    return type(obj) is not tuple or bool(obj)


def _leaf(obj: Any, holder: _Account, size: int) -> _Account:
    """Open an account. If the object cost only a memo reference, it was counted inside some unopened part."""
    is_reference = size <= _REFERENCE_BYTES and _is_tracked(obj) and not (reflect.is_container(obj) and len(obj) < 3)
    return _Account(obj, None if is_reference else holder, size)
