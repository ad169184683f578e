"""The first rows of a call, to compare after a repair. This runs in a throwaway copy and its worker."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ipython_pickleviz.boundaries.core.probes import started_by
from ipython_pickleviz.proof.view import ITEMS, Question, View, ask_process, seed

_MAP_OPTIONS = ("with_indices", "with_rank", "input_columns", "batched", "batch_size", "remove_columns", "fn_kwargs")


def rows(method: str | None, label: str, given: Mapping[str, Any], question: Question) -> View:
    """The first rows of a call of ``datasets``. With a start ``method``, a worker makes them."""
    call = {
        name: given[name]
        for name in ("generator", "gen_kwargs", "function", "transform", *_MAP_OPTIONS)
        if name in given
    }
    call["method"] = label.rpartition(".")[2]
    if (dataset := given.get("self")) is not None:
        size = max(ITEMS, given.get("batch_size", 1000) or len(dataset)) if given.get("batched") else ITEMS
        call["self"] = dataset.select(range(min(size, len(dataset))), keep_in_memory=True, new_fingerprint="first")
    if not question.repaired or method is None:
        view = _rows(call, question)
        view.worker = "the repaired code"
        return view
    multiprocess = sys.modules["multiprocess"]
    how = {"message": call, "pickler": sys.modules["multiprocess.reduction"].ForkingPickler}
    return started_by(method, ask_process(multiprocess.get_context(method), _rows, question, **how))


def _rows(call: dict[str, Any], question: Question) -> View:
    def make() -> Any:
        name, dataset = call.pop("method"), call.pop("self", None)
        if name == "from_generator":
            generator = call["generator"]
            return generator(**call.get("gen_kwargs") or {}) if callable(generator) else generator
        if name in ("map", "filter"):
            return getattr(dataset, name)(**call, keep_in_memory=True, new_fingerprint="rows")
        return dataset.with_transform(call["transform"]) if "transform" in call else dataset

    view = View(noun="row")
    seed()
    view.take(make, "row", question.unsent)
    return view
