"""The trial for each way of crossing: which pickler, and what else the libraries do there."""

from __future__ import annotations

import importlib
import pickle
import sys
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ipython_pickleviz.boundaries.adapters import inherited, shared
from ipython_pickleviz.boundaries.adapters.arrays import Arrays
from ipython_pickleviz.boundaries.adapters.by_value import ByValue
from ipython_pickleviz.boundaries.adapters.devices import DevicesUnderFork
from ipython_pickleviz.boundaries.adapters.starting import Starting
from ipython_pickleviz.boundaries.adapters.tensors import Tensors
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.model import Stage
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.job import PLACEHOLDER, Adapter, Engine, Job, Reducer, Visit
from ipython_pickleviz.trial.picklers.depth import stack_depth
from ipython_pickleviz.trial.picklers.native import NativeEngine
from ipython_pickleviz.trial.picklers.pure import PureEngine


class _Tokenizers(Adapter):
    """The library warns in every forked child, and can deadlock there, unless this is set."""

    environment = {"TOKENIZERS_PARALLELISM": "false"}  # noqa: RUF012


class _KernelParts(Adapter):
    """A notebook's ``sys.stdout`` and its widgets lead to the whole kernel. Stop there, at pickle's first error."""

    _NAMES = frozenset(("ipykernel.iostream.OutStream", "ipykernel.kernelbase.Kernel"))

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        if self._NAMES.isdisjoint(reflect.lineage(cls)):
            return None

        def reduce(part: object) -> Any:
            try:
                pickle.dumps(part)
            except Exception as error:
                visit.fail(part, "raised", reflect.error_text(error))
                return PLACEHOLDER
            return NotImplemented

        return reduce


def make_job(
    label: str, arguments: Sequence[Argument], scope: Scope, engine: Engine, *adapters: Adapter, **details: Any
) -> Job:
    """A job with the adapters that every trial needs."""
    common: list[Adapter] = [Arrays(), _KernelParts()]
    if not any(isinstance(adapter, Tensors) for adapter in adapters):
        common.append(Tensors(sharing=False))
    if "tokenizers" in sys.modules:
        common.append(_Tokenizers())
    return Job(label, arguments, engine, adapters=(*adapters, *common), namespace=scope.variables, **details)


def start_job(
    label: str, arguments: Sequence[Argument], scope: Scope, method: str, *, as_if: bool = False, rehearse: bool = True
) -> Job:
    """Objects that go with a process as it starts. Under fork, the dump says what other start methods would do."""
    inherits = method == "fork"
    adapters: list[Adapter] = [Starting(as_if=as_if or inherits), Tensors(sharing=True, start=method)]
    adapters += [inherited.Inherited(), DevicesUnderFork()] if inherits else []
    adapters += inherited.for_globals(method)
    if (sharing := shared.pickler(starting=True)) is not None:
        sent = {id(argument.value) for argument in arguments}
        named = [argument for argument in shared.arguments() if id(argument.value) not in sent]
        arguments, adapters = [*arguments, *named], [*adapters, shared.Starting()]
    engine = _forking_engine(sharing)
    rehearse = rehearse and not inherits
    return make_job(
        label, arguments, scope, engine, *adapters, worker=Worker(fresh=True), rehearse=rehearse, costs=True
    )


def queue_job(
    label: str,
    arguments: Sequence[Argument],
    scope: Scope,
    worker: Worker | None,
    stage: Stage = "dump",
    also: Sequence[Adapter] = (),
) -> Job:
    """Objects that go through a queue to a process that is running."""
    sharing = shared.pickler(starting=False) if stage == "dump" else None
    adapters = [Tensors(sharing=True), *([shared.Tasks()] if sharing else []), *also]
    adapters += [DevicesUnderFork(running=True)] if stage == "dump" and worker and not worker.fresh else []
    details = {"worker": worker, "rehearse": worker is not None, "stage": stage}
    return make_job(label, arguments, scope, _forking_engine(sharing), *adapters, **details)


def _forking_engine(sharing: type[Any] | None) -> Engine:
    protocol = pickle.DEFAULT_PROTOCOL if sharing is None else pickle.HIGHEST_PROTOCOL
    return NativeEngine(sharing or ForkingPickler, protocol, stack_depth() - 1)


def dill_job(
    label: str, arguments: Sequence[Argument], scope: Scope, pickler: type[Any], worker: Worker, *adapters: Adapter
) -> Job:
    dill = importlib.import_module("dill")
    engine = PureEngine(pickler, dill.Unpickler, stack=stack_depth())
    return make_job(label, arguments, scope, engine, ByValue(), *adapters, worker=worker, rehearse=True)


def library_job(label: str, arguments: Sequence[Argument], scope: Scope, library: str) -> Job:
    """A round trip through ``pickle``, ``dill`` or ``cloudpickle``, as their own ``dumps`` and ``loads`` make it."""
    module, here = importlib.import_module(library), Worker(fresh=False)
    if library == "dill":
        return dill_job(label, arguments, scope, module.Pickler, here)
    protocol = pickle.DEFAULT_PROTOCOL if library == "pickle" else pickle.HIGHEST_PROTOCOL
    engine = NativeEngine(getattr(module, "CloudPickler", module.Pickler), protocol, stack_depth())
    return make_job(label, arguments, scope, engine, worker=here, rehearse=True, costs=True)
