"""torch's generators and scripted models, and tokenizers."""

from __future__ import annotations

from ipython_pickleviz.known.record import KnownType, StandIn

GENERATOR = KnownType(
    ("torch._C.Generator",),
    stand_in=StandIn(
        "$.get_state().tolist()",
        "<torch>.Generator().set_state(<torch>.tensor($, dtype=<torch>.uint8))",
        "<torch>.Generator",
        faithful=True,
    ),
)
_SCRIPTED = {
    "RecursiveScriptModule": ("torch.jit._script.RecursiveScriptModule",),
    "TopLevelTracedModule": ("torch.jit._trace.TopLevelTracedModule",),
    "ScriptFunction": ("torch.jit.ScriptFunction", "torch.jit.torch.jit.ScriptFunction", "torch._C.ScriptFunction"),
}
SCRIPTED = tuple(
    KnownType(
        names,
        stand_in=StandIn(
            "$.save_to_buffer()", "<torch>.jit.load(<io>.BytesIO($))", f"<torch>.jit.{cls}", faithful=True
        ),
    )
    for cls, names in _SCRIPTED.items()
)
TOKENIZER = KnownType(
    ("tokenizers.Tokenizer",),
    gains=(
        "($.model, sorted($.get_added_tokens_decoder().items()), $.padding, $.truncation)",
        "@.model = $[0]\n"
        "@.add_tokens([token for _, token in $[1]])\n"
        "@.enable_padding(**$[2]) if $[2] else @.no_padding()\n"
        "@.enable_truncation(**$[3]) if $[3] else @.no_truncation()",
    ),
)
