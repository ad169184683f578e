"""torch: judge tensors without sharing, copying or touching a GPU, and predict what shared memory does to them."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ipython_pickleviz.boundaries.adapters.devices import refuse_to_share
from ipython_pickleviz.boundaries.adapters.lending import write_risk
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Adapter, Reducer, Visit
from ipython_pickleviz.trial.sizing.counts import ObjectCounter
from ipython_pickleviz.trial.sizing.excess import main_holder

if sys.platform != "win32":
    import resource

FORKSERVER_DESCRIPTORS = 245
"""What is left for a DataLoader's objects of the descriptors that fit into one message to the server."""
_RESERVED_DESCRIPTORS = 16
_GPU = "a check never touches GPU memory, so loading it in a worker was not tried"


class Tensors(Adapter):
    """``start`` is the method by which a process is being started with the dump, if one is."""

    def __init__(self, *, sharing: bool, start: str = "") -> None:
        self._torch: Any = sys.modules.get("torch")
        self._sharing, self._start = sharing, start
        self._watched: list[Any] = []
        self._temporaries: frozenset[int] = frozenset()
        self._storages: dict[int, Any] = {}
        self._passed: set[int] = set()
        """The identities of the storages that take a file descriptor."""

    def after_fork(self) -> None:
        if self._torch is not None:
            self._torch.set_num_threads(1)  # OpenMP's threads are not in the child, and it would wait for them

    def active(self, visit: Visit) -> AbstractContextManager[object]:
        self._watched, self._storages, self._passed = [], {}, set()
        return nullcontext()

    def forwarded(self, cls: type) -> tuple[str, ...]:
        is_module = self._torch is not None and type.__subclasscheck__(self._torch.nn.Module, cls)
        return ("_modules", "_parameters", "_buffers") if is_module else ()

    def reducer(self, cls: type, visit: Visit) -> Reducer | None:
        torch = self._torch
        if torch is None:
            return None
        if cls is torch.UntypedStorage:
            return lambda storage: self._storage(storage, visit)
        if cls is torch.storage.TypedStorage and not self._sharing:
            return lambda typed: self._typed_storage(typed, visit)
        if type.__subclasscheck__(torch.Tensor, cls):
            return lambda tensor: self._tensor(tensor, visit)
        if cls is torch.cuda.Event and self._sharing:
            return lambda event: self._on_gpu(event, 0, visit)
        if cls is torch.Generator:
            return lambda rng: NotImplemented if rng.device.type == "cpu" else self._on_gpu(rng, 0, visit)
        return None

    def _tensor(self, tensor: Any, visit: Visit) -> Any:
        with self._torch._C.DisableTorchFunction():
            if tensor.device.type in ("cpu", "meta"):
                return NotImplemented
            has_graph, size = tensor.requires_grad and not tensor.is_leaf, tensor.numel() * tensor.element_size()
        reducers: dict[type, Reducer] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        if self._sharing and has_graph and type(tensor) in reducers:
            return reducers[type(tensor)](tensor)  # This raises before it shares anything.
        if self._sharing and refuse_to_share(tensor, visit):
            return visit.stand_in(tensor, size, lambda: None)
        return self._on_gpu(tensor, size, visit)

    def _on_gpu(self, obj: object, size: int, visit: Visit) -> Any:
        if visit.sink.chunks is not None:
            visit.skip(obj, _GPU)
            visit.sink.chunks = None
        if self._sharing:
            visit.shared_bytes += size
        return visit.stand_in(obj, size, lambda: None)

    def _storage(self, storage: Any, visit: Visit) -> Any:
        if storage.device.type != "cpu":  # the sharing reducer refuses these without touching them
            untouched = self._sharing or storage.device.type == "meta"
            return NotImplemented if untouched else self._on_gpu(storage, storage.nbytes(), visit)
        size = 0 if storage._cdata in self._storages else storage.nbytes()
        self._storages[storage._cdata] = storage
        if self._sharing:
            visit.shared_bytes += size
        if size and self._start and self._by_descriptor():
            visit.descriptors += 1
            self._passed.add(id(storage))
            if len(self._watched) in self._temporaries:
                visit.fail(storage, "temporary-tensor", "RuntimeError: unable to resize file", stage="load")
            self._watched.append(self._torch.multiprocessing.reductions.StorageWeakRef(storage))
        return visit.stand_in(storage, size, lambda: _private(storage, visit))

    def _typed_storage(self, typed: Any, visit: Visit) -> Any:
        storage, dtype = typed._untyped_storage, typed.dtype
        if storage.device.type != "cpu":
            return NotImplemented

        def rebuild() -> object:
            return self._torch.storage.TypedStorage(wrap_storage=_private(storage, visit), dtype=dtype, _internal=True)

        return visit.stand_in(typed, storage.nbytes(), rebuild)

    def _by_descriptor(self) -> bool:
        return bool(self._torch.multiprocessing.get_sharing_strategy() == "file_descriptor")

    def inspect(self, visit: Visit) -> None:
        self._storages = {}
        most = FORKSERVER_DESCRIPTORS if self._start == "forkserver" else _free_descriptors()
        if self._watched and visit.descriptors > most:
            error = "ValueError: too many fds" if self._start == "forkserver" else "OSError: Too many open files"
            details = Details(count=len(self._watched), limit=most)
            holder = main_holder(visit, ObjectCounter(visit, only=self._passed).count)
            visit.fail(holder, "too-many-tensors", error, stage="dump", details=details)

    def tracks_temporaries(self) -> bool:
        return bool(self._watched)

    def needs_second_dump(self) -> bool:
        self._temporaries = frozenset(number for number, reference in enumerate(self._watched) if reference.expired())
        self._watched = []
        return bool(self._temporaries)


def _private(storage: Any, visit: Visit) -> Any:
    is_own = visit.isolated and not storage.is_shared()
    if is_own or write_risk(visit) == "none":
        return storage
    if visit.isolated:  # In process, memory is measured with `tracemalloc`, which does not see this copy anyway.
        visit.copied_bytes += storage.nbytes()
    return storage.clone()


def _free_descriptors() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _RESERVED_DESCRIPTORS
