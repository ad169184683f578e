"""A tokenizer with a part written in Python."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups
from ipython_pickleviz.report.facts import Culprit, Problem, Thing
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, outermost, raised_in_dump, short_type


def _is_tokenizer(thing: Thing) -> bool:
    wrapper = thing.is_a("transformers.tokenization_utils_base.PreTrainedTokenizerBase")
    return wrapper or (thing.kind == "instance" and thing.type.startswith("tokenizers."))


def _recognise(culprit: Culprit) -> int | None:
    return outermost(culprit, _is_tokenizer) if raised_in_dump(culprit) and _is_tokenizer(culprit.chain[-1]) else None


def _message(problem: Problem) -> str:
    return f"This {short_type(problem.blamed)} has a part written in Python, which a tokenizer cannot save."


RULE = Rule(
    id="tokenizer",
    title="A tokenizer with Python parts",
    headline=PICKLING_FAILS,
    explanation=(
        "A `tokenizers.Tokenizer` pickles as JSON, which has no place for a pre-tokenizer, normalizer or decoder that "
        "is written in Python. When items hold such a tokenizer, they never come back from the worker."
    ),
    symptoms=(
        "Exception: Error while attempting to pickle Tokenizer: Custom PreTokenizer cannot be serialized",
        "Custom Normalizer cannot be serialized",
    ),
    advice=(
        "Build the tokenizer in each worker, and have items hold ids instead of the tokenizer. Or replace the custom "
        "part with a built-in one."
    ),
    recognise=_recognise,
    message=_message,
    fixes=groups.REMADE,
    whole=True,
)
