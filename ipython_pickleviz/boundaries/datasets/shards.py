"""Have the workers of ``map`` and ``filter`` note their row. The fingerprint has been taken by then."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from ipython_pickleviz.boundaries.core import pool_record
from ipython_pickleviz.boundaries.core.carriers import Carrier
from ipython_pickleviz.boundaries.core.tasks import name_of
from ipython_pickleviz.boundaries.core.watcher import Watcher


def with_rows_followed(task: Any, pool: Any, dataset: object, trial: int, watcher: Watcher) -> Any:
    """A shard's task is a queue, a function of the library's, and the options of ``map`` for that shard."""
    options = task[-1] if type(task) is tuple and task else None
    if type(options) is not dict or not {"shard", "function", "offset"} <= options.keys():
        return task
    function, batched, length = options["function"], options.get("batched"), len(options["shard"])
    if inspect.iscoroutinefunction(function):  # It works on many rows at once.
        return task
    filters = type(function) is partial and name_of(function) == "get_indices_from_mask_function"
    if filters:  # `filter` maps over batches, and calls the user's function as the user has asked.
        batched = function.args[1]
    batch_size = max(options.get("batch_size") or 0, 0) or length
    rows = range(options["offset"], options["offset"] + length, batch_size if batched else 1)
    chunk = pool_record.record_for(pool, watcher).begin_rows(watcher, trial, dataset, rows)
    if filters:
        carried: object = partial(function.func, Carrier(function.args[0], chunk), *function.args[1:])
    else:
        carried = Carrier(function, chunk)
    return (*task[:-1], {**options, "function": carried})
