"""Every rule. Where two blame the same object, the earlier one wins."""

from __future__ import annotations

from importlib import import_module

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.observations import Observation, Stop
from ipython_pickleviz.rules.rule import Rule

_MODULES = (
    "main_guard",
    "different_data",
    "unset_global",
    "notebook_definition",
    "not_importable",
    "driver_only",
    "missing_global",
    "wrong_context",
    "compiled_model",
    "parametrized_model",
    "tokenizer",
    "accelerator_tensor",
    "tensor_graph",
    "torch_generator",
    "temporary_tensor",
    "too_many_tensors",
    "network_client",
    "open_handle",
    "concurrency",
    "module",
    "dict_view",
    "library_code",
    "lambdas",
    "local_definition",
    "dynamic_class",
    "stale_name",
    "generator",
    "bound_method",
    "too_deep",
    "fails_to_rebuild",
    "replaced_method",
    "stale_model",
    "bad_hook",
    "truncated_file",
    "shared_handle",
    "unstable_fingerprint",
    "stale_module_state",
    "unshared_global",
    "missing_helper",
    "outdated_helper",
    "shared_too_late",
    "large_payload",
    "many_objects",
    # Of the rules on a loader that has failed, the first that finds its case in the record gives the cause.
    "out_of_files",
    "out_of_shared_memory",
    "child_of_daemon",
    "cuda_after_fork",
    "worker_died",
    "lost_in_fork",
    "workers_wait",
    "collate_raised",
    "item_raised",
    "repeated_stream",
    "stream_not_judged",
    "ignored_index",
    "repeated_random",
    "same_seeds",
    "stale_workers",
    "lost_writes",
    "lost_cache",
    "unknown",
)
RULES: dict[str, Rule] = {rule.id: rule for rule in (import_module(f"{__package__}.{name}").RULE for name in _MODULES)}


def observations_in(record: Record) -> list[Observation]:
    found = [observation for rule in RULES.values() for observation in rule.ask(record)]
    stops = [observation for observation in found if isinstance(observation, Stop)]
    return [*stops[:1], *(observation for observation in found if not isinstance(observation, Stop))]
