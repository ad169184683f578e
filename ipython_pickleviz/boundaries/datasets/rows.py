"""The first rows of a call of ``datasets``, for a comparison."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ipython_pickleviz.proof.task_worker import PoolTask
from ipython_pickleviz.proof.tasks import Tasks

_CODE = ("generator", "gen_kwargs", "function", "transform", "fn_kwargs")
_OPTIONS = ("with_indices", "with_rank", "input_columns", "batched", "batch_size", "remove_columns")
_ROWS = 16


def first_rows(label: str, given: Mapping[str, Any], method: str | None) -> Tasks:
    """With a start ``method``, a worker makes them."""
    options = {name: given[name] for name in (*_CODE, *_OPTIONS) if name in given}
    if (dataset := given.get("self")) is not None:
        size = max(_ROWS, given.get("batch_size", 1000) or len(dataset)) if given.get("batched") else _ROWS
        dataset = dataset.select(range(min(size, len(dataset))), keep_in_memory=True, new_fingerprint="first")
    return Tasks(
        {name: options[name] for name in _CODE if name in options},
        method and sys.modules["multiprocess"].get_context(method),
        "multiprocess.reduction:ForkingPickler",
        [PoolTask(_rows, (label.rpartition(".")[2], dataset, options))],
        gives_rows=True,
    )


def _rows(name: str, dataset: Any, options: dict[str, Any]) -> Any:
    if name == "from_generator":
        generator = options["generator"]
        return generator(**options.get("gen_kwargs") or {}) if callable(generator) else generator
    if name in ("map", "filter"):
        return getattr(dataset, name)(**options, keep_in_memory=True, new_fingerprint="rows")
    return dataset.with_transform(options["transform"]) if "transform" in options else dataset
