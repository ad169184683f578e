"""A compiled, scripted or traced model."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import compiled, groups
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, is_users, pickler_of, raised_in_dump, short_type

_SCRIPTED = (
    "torch.jit._script.ScriptModule",
    "torch.ScriptModule",
    "torch._C.ScriptModule",
    "torch.jit.ScriptFunction",
    "torch.jit.torch.jit.ScriptFunction",
    "torch.ScriptMethod",
    "torch._C.ScriptMethod",
    "onnxruntime.capi.onnxruntime_inference_collection.InferenceSession",
)


def _recognise(culprit: Culprit) -> int | None:
    if not raised_in_dump(culprit):
        return None
    for at, thing in enumerate(culprit.chain):
        wraps = thing.is_a("torch._dynamo.eval_frame.OptimizedModule")
        wraps = wraps or thing.traits.code_module.startswith("torch._dynamo.")
        below = culprit.chain[at + 1 :] if wraps else ()
        # A fault of the model inside would remain without the wrapper.
        inside = any(inner.step.key == "_orig_mod" for inner in below[:1]) or (below and is_users(below[-1]))
        if thing.is_a(*_SCRIPTED) or (wraps and not inside):
            return at
    return None


def _message(problem: Problem) -> str:
    thing = problem.blamed
    if thing.is_a(*_SCRIPTED):
        return f"This {short_type(thing)} is compiled code, and {pickler_of(problem)} fails on it."
    return f"`torch.compile` has wrapped this, and {pickler_of(problem)} fails on the compiler's own objects."


RULE = Rule(
    id="compiled-model",
    title="A compiled or scripted model",
    headline=PICKLING_FAILS,
    explanation=(
        "`torch.compile`, `torch.jit.script` and `torch.jit.trace` wrap a model in machinery that belongs to this "
        "process. Current `datasets` unwraps most compiled models before it hashes them, but not TorchScript, and not "
        "when it sends a compiled function to `num_proc` workers. Older versions fail on all of them."
    ),
    symptoms=(
        "TypeError: cannot pickle 'ConfigModuleInstance' object",
        "cannot pickle 'DynamoTLS' object",
        "Tried to serialize object __torch__.Net which does not have a __getstate__ method defined",
        "ScriptFunction cannot be pickled",
        "ScriptModules cannot be deepcopied using copy.deepcopy or saved using torch.save",
    ),
    advice=(
        "Hand over the plain model, and compile or script it inside the generator, the mapped function or the worker, "
        "once for each process."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(compiled.compile_whole_model, *groups.REMADE),
    whole=True,
)
