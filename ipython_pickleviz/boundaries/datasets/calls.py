"""Hugging Face datasets: fingerprints, deep copies and ``num_proc`` workers are three separate crossings."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.adapters.uncompiled import Uncompiled
from ipython_pickleviz.boundaries.core import going_first, jobs
from ipython_pickleviz.boundaries.core.arguments import by_name
from ipython_pickleviz.boundaries.core.dill_workers import send_plan
from ipython_pickleviz.boundaries.core.libraries import Library
from ipython_pickleviz.boundaries.core.memory import outline
from ipython_pickleviz.boundaries.core.naming import Scope, library_frames, locals_of, user_stack
from ipython_pickleviz.boundaries.core.patching import Hook, Patches
from ipython_pickleviz.boundaries.core.per_thread import PerThread
from ipython_pickleviz.boundaries.core.tracebacks import where
from ipython_pickleviz.boundaries.core.watcher import Options, Plan, Watcher, active
from ipython_pickleviz.boundaries.datasets import rows, shards
from ipython_pickleviz.boundaries.datasets.stability import Stability
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.tasks import Tasks
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.picklers.copying import CopyEngine
from ipython_pickleviz.trial.picklers.depth import stack_depth
from ipython_pickleviz.trial.picklers.pure import PureEngine

_CALLABLES = ("generator", "function", "transform")
_KEYWORDS = ("gen_kwargs", "fn_kwargs")
_COPYING = ("rename_column", "rename_columns", "remove_columns", "select_columns", "with_format", "flatten")
_METHODS = ("from_generator", "map", "filter", "with_transform", "set_transform", *_COPYING)
_MODULES = {"datasets.arrow_dataset": "Dataset", "datasets.iterable_dataset": "IterableDataset"}
under_way: PerThread[_Call | None] = PerThread(None)


@dataclass
class _Call:
    """A call of the user's that is under way."""

    label: str
    given: dict[str, Any]
    watcher: Watcher
    sending: int | None = None
    """The number of the trial of what goes to its workers, once it has started those."""

    @property
    def dataset(self) -> Any:
        return self.given.get("self")

    @property
    def builds(self) -> bool:
        return self.label.endswith("from_generator")

    @property
    def values(self) -> dict[str, Any]:
        """The arguments that can hold any object, the callable first."""
        return {name: self.given[name] for name in (*_CALLABLES, *_KEYWORDS) if self.given.get(name) is not None}

    @property
    def transform(self) -> object:
        """What an earlier ``set_transform`` has left on the dataset."""
        return None if self.dataset is None else self.dataset._format_kwargs.get("transform")

    @property
    def fingerprint_option(self) -> str:
        """Older releases have none for ``from_generator``."""
        if self.label in ("Dataset.map", "Dataset.filter"):
            return "new_fingerprint"
        parameters = inspect.signature(sys.modules["datasets.arrow_dataset"].Dataset.from_generator).parameters
        return "fingerprint" if self.label == "Dataset.from_generator" and "fingerprint" in parameters else ""

    def site(self, scope: Scope, **details: Any) -> Site:
        owner = "" if self.dataset is None else scope.expression(self.dataset, "dataset")[0]
        does = Behaviour(
            pickles_in_thread=True,
            takes_generator=self.builds,
            caches=True,
            fingerprint_option=self.fingerprint_option,
            copy_remark="`datasets` makes a deep copy of a dataset's transform in this call.",
        )
        return Site(does, self.label, owner=owner, stack=scope.stack, **details)

    def arguments(self, scope: Scope) -> list[Argument]:
        return [scope.argument(name, value) for name, value in self.values.items()]

    def transform_argument(self, scope: Scope) -> list[Argument]:
        if self.transform is None:
            return []
        owner, exact = scope.expression(self.dataset, "dataset")
        return [scope.argument("transform", self.transform, (f"{owner}.format['format_kwargs']['transform']", exact))]

    def key(self, action: str) -> tuple[Hashable, list[object]]:
        values = [*self.values.values(), self.transform]
        held = [item for name in _KEYWORDS if type(self.given.get(name)) is dict for item in self.given[name].values()]
        anchors = [value for value in (*values, *held) if type(value) is not dict and not reflect.is_scalar(value)]
        return (self.label, action, user_stack()[:1], *map(id, anchors), outline(values)), anchors


def hash_plan(site: Site, arguments: Sequence[Argument], scope: Scope, options: Options) -> Plan:
    importlib.import_module("datasets")  # as a target, it may not be imported yet
    module: Any = sys.modules.get("datasets.utils._dill") or sys.modules["datasets.utils.py_utils"]
    engine = PureEngine(module.Pickler, options={"recurse": True}, stack=stack_depth())
    stability = Stability(sys.modules["datasets.fingerprint"].Hasher.hash, options.baseline)
    job = jobs.make_job(site.label, arguments, scope, engine, stability, Uncompiled(), stage="hash")
    return dataclasses.replace(site, action="hash", target="datasets", pickler="dill", workers=0), job


def _sending(call: _Call, scope: Scope, workers: int, context: Any = None) -> list[Plan]:
    method = call.watcher.start_method(start_method(context, sys.modules["multiprocess"]))
    arguments = [*call.arguments(scope), *call.transform_argument(scope)]
    site = call.site(scope, action="send", target=method, workers=workers)
    return [send_plan(site, arguments, scope, method)] if arguments else []


def _entering(call: _Call) -> list[Plan]:
    """All that happens before any worker starts."""
    scope, name = call.watcher.scope(), call.label.rpartition(".")[2]
    plans: list[Plan] = []
    if call.values and not call.given.get("fingerprint") and not call.given.get("new_fingerprint"):
        site = call.site(scope, action="hash", target="datasets", fatal=call.builds)
        plans.append(hash_plan(site, call.arguments(scope), scope, call.watcher.options))
    if name != "set_transform" and (copied := call.transform_argument(scope)):
        site = call.site(scope, action="copy", target="deepcopy", pickler="deepcopy")
        plans.append((site, jobs.make_job(call.label, copied, scope, CopyEngine(stack_depth()))))
    return plans


def _workers_ahead(call: _Call) -> int:
    """How many workers a call would start if nothing were cached."""
    count = call.given.get("num_proc") or 0
    if not call.builds:
        return int(count)
    shards = sys.modules["datasets.utils.sharding"]._number_of_shards_in_gen_kwargs(call.given.get("gen_kwargs") or {})
    return int(min(count, shards)) if min(count, shards) > 1 else 0


def _first_rows(call: _Call) -> Tasks:
    method = call.watcher.method_to_compare(start_method(None, sys.modules["multiprocess"]))
    return rows.first_rows(call.label, call.given, method if _workers_ahead(call) else None)


def _judge_entry(call: _Call) -> None:
    __tracebackhide__ = True
    watcher = call.watcher
    if call.label in ("Dataset.map", "Dataset.filter") and not len(call.dataset):
        return  # these return at once
    if not call.values and call.transform is None:
        return

    describe = watcher.count_call(call.label, partial(_first_rows, call))

    def also() -> list[Plan]:  # a call that is stopped here never reaches its pool, whose culprits count too
        workers = _workers_ahead(call)
        found = _sending(call, watcher.scope(), workers) if workers else []
        return [(site, job and dataclasses.replace(job, rehearse=False)) for site, job in found]

    watcher.cross(partial(_entering, call), *call.key("enter"), if_failing=also, pickled="for a hash", call=describe)


def _public(label: str) -> Hook:
    def hook(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        watcher, call = active(), None
        if watcher is None or (under_way.value is not None and _called_by_datasets()):
            return original(*args, **kwargs)
        with watcher.contained(f"`{label}`"):
            if given := by_name(original, args, kwargs):
                call = _Call(label, given, watcher)
                _judge_entry(call)
        try:
            with under_way.set_to(call):
                return original(*args, **kwargs)
        finally:
            watcher.take_postponed("for a hash")

    return hook


def _called_by_datasets() -> bool:
    return str(sys._getframe(3).f_globals.get("__name__")).startswith("datasets.")


def _on_pool(original: Callable[..., None], pool: Any, *args: Any, **kwargs: Any) -> None:
    """Only here is it known that the result is not cached, so that objects really are sent."""
    __tracebackhide__ = True
    call = under_way.value
    if call is not None and call.watcher is active() and call.given.get("num_proc"):
        pool._pool, pool._state = [], "INIT"  # or its `__del__` complains of being half built
        with call.watcher.contained(f"`{call.label}`"):
            workers = (args[0] if args else kwargs.get("processes")) or 1
            context = kwargs.get("context")
            plans = partial(_sending, call, call.watcher.scope(), workers, context)
            numbers = call.watcher.cross(plans, *call.key("send"), call=partial(_first_rows, call))
            call.sending = next(iter(numbers), None)
    original(pool, *args, **kwargs)


def _on_shard(original: Callable[..., Any], pool: Any, func: Any, args: Any = (), *more: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    call = under_way.value
    if call is not None and call.watcher is active() and call.sending is not None and not call.builds:
        with call.watcher.contained(f"`{call.label}`"):
            args = shards.with_rows_followed(args, pool, call.dataset, call.sending, call.watcher)
    return original(pool, func, args, *more, **kwargs)


def _at_frame(frame: FrameType, _: BaseException, watcher: Watcher) -> list[Plan]:
    """Judge a call of which only a frame in a traceback is left."""
    owner, name = _MODULES.get(str(frame.f_globals.get("__name__"))), frame.f_code.co_name
    if owner is None or name not in (_METHODS if owner == "Dataset" else ("from_generator",)):
        return []
    call = _Call(f"{owner}.{name}", locals_of(frame), watcher)
    workers = _workers_ahead(call)
    return [*_entering(call), *(_sending(call, watcher.scope(), workers) if workers else [])]


def _owns(pool: object) -> bool:
    """Whether ``datasets`` itself is the one that uses this pool."""
    if not any(name.endswith(".pool.Pool") for name in reflect.lineage(type(pool))):
        return False
    return any(where(frame)[0].startswith("datasets.") for frame in library_frames())


def _install(module: ModuleType, patches: Patches) -> None:
    if "datasets.arrow_dataset" not in sys.modules:  # a module of the user's own
        return
    patches.wrap(sys.modules["datasets.fingerprint"], "dumps", going_first.on_hash)
    for name in _METHODS:
        if name not in _COPYING or hasattr(module.Dataset, name):
            patches.wrap(module.Dataset, name, _public(f"Dataset.{name}"))
    patches.wrap(module.IterableDataset, "from_generator", _public("IterableDataset.from_generator"))


def _install_pool(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Pool, "__init__", _on_pool)
    patches.wrap(module.Pool, "apply_async", _on_shard)


LIBRARY = Library(
    hooks={"datasets": _install, "multiprocess.pool": _install_pool},
    targets={"datasets": hash_plan},
    at_frame=_at_frame,
    owns=_owns,
)
