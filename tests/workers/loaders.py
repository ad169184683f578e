"""Run real loaders under a check."""

import multiprocessing

import pytest
from torch.utils.data import DataLoader

import ipython_pickleviz as pv

METHODS = multiprocessing.get_all_start_methods()
QUICKEST = "fork" if "fork" in METHODS else "spawn"
needs_fork = pytest.mark.skipif("fork" not in METHODS, reason="needs fork")


def loader_of(dataset, method=QUICKEST, kind=DataLoader, **options):
    options = {"batch_size": 2, "num_workers": 2, **options}
    return kind(dataset, multiprocessing_context=method if options["num_workers"] else None, **options)


def watched(dataset, epochs=1, **options):
    """The report on so many epochs."""
    loader = loader_of(dataset, **options)
    with pv.watch(quiet=True) as watch:
        for _ in range(epochs):
            list(loader)
    return watch.report


def failing(dataset, error=Exception, **options):
    """The report on an epoch that raises, and the exception."""
    loader = loader_of(dataset, **options)
    with pytest.raises(error) as raised, pv.watch(quiet=True) as watch:
        list(loader)
    return watch.report, raised.value
