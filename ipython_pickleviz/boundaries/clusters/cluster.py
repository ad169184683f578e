"""What the clusters have in common: code travels by value, and a worker may lack the driver's files."""

from __future__ import annotations

import dataclasses
import functools
import gc
import multiprocessing
import types
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.memory import kinds, outline
from ipython_pickleviz.boundaries.core.naming import Scope, user_stack
from ipython_pickleviz.boundaries.core.watcher import Options, Plan, Watcher
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.proof.tasks import Tasks
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.job import Adapter, Engine, Reducer, Visit

_SEARCHED, _NAMED = 50_000, 8
Arguments = Callable[[Scope], Sequence[Argument]]


@dataclass(frozen=True)
class Cluster:
    target: str
    workers: str
    """In words."""
    serializer: str
    """The module whose ``dumps`` it uses."""
    engine: Callable[[], Engine]
    packages: tuple[str, ...]
    handles: tuple[str, ...]
    """Classes that stand for something on the cluster. Pickling or loading one would tell the cluster."""
    shipped: Callable[[], Collection[str]] = tuple
    """The modules that the user has sent to the workers."""

    def as_target(
        self, site: Site, arguments: Sequence[Argument], scope: Scope, options: Options | None = None
    ) -> Plan:
        """``options`` are given where the user has named the cluster as a target, and no real call follows."""
        does = dataclasses.replace(site.does, destination=self.workers)
        site = dataclasses.replace(site, does=does, action="send", target=self.target, pickler="cloudpickle")
        prepared_by = "" if options else f"what has been run on {self.workers}"
        worker = Worker(fresh=True, runs_script=False, shipped=frozenset(self.shipped()), prepared_by=prepared_by)
        details = {"worker": worker, "rehearse": True}
        return site, jobs.make_job(site.label, arguments, scope, self.engine(), _Handles(self.handles), **details)

    def plans(self, label: str, arguments: Arguments, watcher: Watcher) -> list[Plan]:
        scope = watcher.scope()
        site = Site(Behaviour(runs_function=True), label, "send", self.target, stack=scope.stack)
        return [self.as_target(site, arguments(scope), scope)]

    def plans_for_wrapped(self, label: str, message: object, watcher: Watcher) -> list[Plan]:
        """Plan the trial of a message that was found in a traceback."""
        return self.plans(label, functools.partial(self._arguments, message, self._users_parts(message)), watcher)

    def cross(self, label: str, sent: Mapping[str, object], arguments: Arguments, watcher: Watcher) -> None:
        """``sent`` is what a repair must leave as it is, with the function first."""
        __tracebackhide__ = True
        if not (stack := user_stack()):  # one of the library's own threads
            return
        context, not_run = multiprocessing.get_context("spawn"), f"its tasks run only on {self.workers}"
        call = watcher.count_call(label, lambda: Tasks(sent, context, self.serializer, not_run=not_run))
        values = list(sent.values())
        like = label, stack[:1], outline(values[:1]), kinds(values)
        watcher.cross(lambda: self.plans(label, arguments, watcher), like, call=call)

    def cross_wrapped(self, label: str, message: object, watcher: Watcher) -> None:
        """For a message in which the library has wrapped the user's objects."""
        __tracebackhide__ = True
        parts = self._users_parts(message)
        sent = {f"part {number}": part for number, part in enumerate(parts)}
        self.cross(label, sent, functools.partial(self._arguments, message, parts), watcher)

    def _arguments(self, message: object, parts: Sequence[object], scope: Scope) -> list[Argument]:
        """The user's objects stand first, so that paths start at them."""
        named = [scope.argument("function" if callable(part) else "value", part) for part in parts]
        return named if any(part is message for part in parts) else [*named, scope.argument("message", message)]

    def _users_parts(self, message: object) -> list[object]:
        """The first few functions, classes and instances of the user's, found through the library's own objects."""
        parts, pending, seen = list[object](), deque([message]), {id(message)}
        while pending and len(seen) < _SEARCHED and len(parts) < _NAMED:
            obj = pending.popleft()
            if not reflect.is_container(obj) and origins.is_users(obj):
                parts.append(obj)
                continue
            for inner in self._inside(obj)[:_SEARCHED]:
                if id(inner) not in seen and not reflect.is_scalar(inner):
                    seen.add(id(inner))
                    pending.append(inner)
        return parts

    def _inside(self, obj: Any) -> Sequence[object]:
        if reflect.is_container(obj) or type(obj) in (functools.partial, types.CellType):
            return gc.get_referents(obj)
        if origins.definition_of(obj).module.partition(".")[0] not in self.packages or reflect.is_a(obj, type):
            return ()
        if type(obj) is types.FunctionType:
            return (*(obj.__closure__ or ()), *(obj.__defaults__ or ()))
        is_handle = not set(self.handles).isdisjoint(reflect.lineage(type(obj)))
        return () if is_handle or type(obj) is types.ModuleType else gc.get_referents(obj)


class _Handles(Adapter):
    def __init__(self, names: Collection[str]) -> None:
        self._names = frozenset(names)

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        if self._names.isdisjoint(reflect.lineage(cls)):
            return None
        return lambda handle: visit.stand_in(handle, 0, lambda: handle)
