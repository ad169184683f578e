"""What a DataLoader hands to its workers, under the user's own names."""

from __future__ import annotations

import multiprocessing
from typing import Any

from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.torch.unstarted import SENT, UnstartedLoader
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Behaviour, Place, Site
from ipython_pickleviz.trial.arguments import Argument

built_at: dict[int, tuple[UnstartedLoader, tuple[Place, ...]]] = {}
"""By the ``id()`` of each living loader that was built during a check."""


def is_loader(obj: object) -> bool:
    return "torch.utils.data.dataloader.DataLoader" in reflect.lineage(type(obj))


def is_iterator(obj: object) -> bool:
    return "torch.utils.data.dataloader._BaseDataLoaderIter" in reflect.lineage(type(obj))


def describe(loader: Any, scope: Scope, owner: tuple[str, bool] | None = None) -> tuple[Site, list[Argument]]:
    """The loader's site under its own settings, and exactly what it hands to a worker."""
    owner = owner or scope.expression(loader, "loader")
    arguments = []
    for name in SENT:
        if (value := getattr(loader, name)) is not None:
            wrapped = "torch.utils.data.datapipes.datapipe._DataPipeSerializationWrapper" in reflect.lineage(
                type(value)
            )
            shown = value._datapipe if wrapped and scope.variable(value._datapipe) else None
            arguments.append(scope.argument(name, value, (f"{owner[0]}.{name}", owner[1]), shown))
    method, workers = start_method(loader.multiprocessing_context), int(loader.num_workers)
    site = Site(
        Behaviour(fetches_items=True, can_hang=True),
        label_of(loader),
        "none" if not workers else "inherit" if method == "fork" else "send",
        method,
        workers=workers,
        owner=owner[0],
        exact_owner=owner[1],
        stack=scope.stack,
        built_at=built_at[id(loader)][1] if id(loader) in built_at else (),
    )
    return site, arguments


def label_of(loader: object) -> str:
    return reflect.class_qualname(type(loader)).rpartition(".")[2]


def loader_from_iterator(iterator: Any) -> Any:
    """An object with the attributes of a loader that is gone, as its iterator remembers them."""
    workers = getattr(iterator, "_workers", ())
    method = getattr(workers[0], "_start_method", None) if workers else None
    loader = type("DataLoader", (), {})()
    names = *SENT, "num_workers", "persistent_workers"
    vars(loader).update({name: getattr(iterator, f"_{name}", None) for name in names})
    loader.multiprocessing_context = multiprocessing.get_context(method) if method else None
    return loader


def is_stream(dataset: object) -> bool:
    return "torch.utils.data.dataset.IterableDataset" in reflect.lineage(type(dataset))


def gives_items(dataset: object) -> bool:
    methods = (reflect.class_attribute(type(dataset), name) for name in ("__getitem__", "__len__"))
    return is_stream(dataset) or all(method is not None for method in methods)
