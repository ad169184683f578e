"""After a repair, a function compiles ``uncompiled_model`` for itself. See whether that still matches ``model``."""

from __future__ import annotations

import sys
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import UNCOMPILED, Details
from ipython_pickleviz.trial.job import Adapter, Visit

_COMPILERS = frozenset(("compile", "script", "trace", "trace_module"))


class Uncompiled(Adapter):
    def inspect(self, visit: Visit) -> None:
        variables = reflect.instance_dict(sys.modules["__main__"])
        names = [name for name in list(variables) if f"{UNCOMPILED}{name}" in variables]
        if not names or "torch" not in sys.modules:
            return
        if all(_COMPILERS.isdisjoint(function.__code__.co_names) for function in visit.instances("function")):
            return
        for name in names:
            plain = variables[UNCOMPILED + name]
            if any(obj is plain for obj in visit.objects) and (why := _difference(variables[name], plain)):
                visit.fail(plain, "stale-model", stage="load", details=Details(variable=name, why=why, goes_on=True))


def _difference(model: Any, plain: Any) -> str:
    torch, own = sys.modules["torch"], reflect.instance_dict(model)
    kinds = reflect.lineage(type(model))
    if model is plain or not callable(model):
        return ""
    if any(kind.endswith(".ScriptFunction") for kind in kinds):
        return "" if getattr(plain, "__name__", "") in (model.name, UNCOMPILED + model.name) else "compiled model"
    if "_torchdynamo_orig_callable" in own and not isinstance(model, torch.nn.Module):
        return "" if own["_torchdynamo_orig_callable"] is plain else "compiled model"
    if not isinstance(model, torch.nn.Module) or not isinstance(plain, torch.nn.Module):
        return "plain model"
    if isinstance(model, torch.jit.ScriptModule):
        return _difference_of_torchscript(model, plain)
    if any(layer is plain for layer in model.modules()):
        return ""
    return "compiled model" if "_orig_mod" in model._modules else "plain model"


def _difference_of_torchscript(model: Any, plain: Any) -> str:
    if not hasattr(model, "training"):  # it is frozen, and shows neither layers nor weights
        return ""
    ours, theirs = ({**dict(each.named_parameters()), **dict(each.named_buffers())} for each in (model, plain))
    layers = dict(plain.named_modules(remove_duplicate=False))
    if any(
        layer.original_name != type(layers.get(name)).__name__
        for name, layer in model.named_modules()
        if layer is not layers.get(name)
    ):
        return "compiled model"
    for name in ours.keys() & theirs.keys():  # TorchScript names tied weights differently
        one, other = ours[name], theirs[name]
        if one is not other and not (one.device == other.device and one.dtype == other.dtype and one.equal(other)):
            return "compiled model"
    if isinstance(model, sys.modules["torch"].jit.TopLevelTracedModule):  # a trace ignores `eval()`
        return ""
    changed = {
        attribute
        for name, layer in model.named_modules()
        for attribute, value in vars(layers[name]).items()
        if type(value) in (bool, int, float, str) and getattr(layer, attribute, value) != value
    }
    if "training" in changed:
        return "mode"
    return "attribute" if changed else ""
