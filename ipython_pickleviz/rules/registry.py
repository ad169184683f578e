"""Every rule. Where two blame the same object, the earlier one wins."""

from __future__ import annotations

from importlib import import_module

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
    "bad_hook",
    "truncated_file",
    "shared_handle",
    "unstable_fingerprint",
    "stale_module_state",
    "large_payload",
    "many_objects",
    "unknown",
)
RULES: dict[str, Rule] = {rule.id: rule for rule in (import_module(f"{__package__}.{name}").RULE for name in _MODULES)}
