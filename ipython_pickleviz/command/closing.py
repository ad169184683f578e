"""The last line of ``--fix``: what is left, and what was compared."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ipython_pickleviz.command.outcome import Outcome
from ipython_pickleviz.proof.comparison import WORDS
from ipython_pickleviz.render.words import counted, split_findings

_OUTCOME = "|".join(map(re.escape, WORDS.values()))
_BEFORE_OUTCOME = re.compile(rf" (?=(?:{_OUTCOME}): `)")
_ON_A_CALL = re.compile(rf"({_OUTCOME}): (`[^`]*`): (.*)", re.DOTALL)
_METHOD = re.compile(r"(?<=started by )\w+")


def what_is_left(outcome: Outcome, *, strict: bool) -> str:
    if not outcome.is_clean(strict=strict):
        return "The last run was not clean."
    here, elsewhere = split_findings(outcome.data)
    left = [counted(len(here), "warning")] if here else []
    if elsewhere:
        left.append(f"{counted(len(elsewhere), 'problem')} that would show only under another start method")
    return f"No error is left, but the last run had {' and '.join(left)}." if left else "The last run was clean."


def what_was_compared(of_runs: Iterable[str]) -> str:
    """Name each outcome once. Calls and start methods of which the same is said share a sentence."""
    others: list[str] = []
    by_outcome: dict[str, list[tuple[str, str]]] = {}
    for text in filter(None, of_runs):
        for sentence in _BEFORE_OUTCOME.split(text):
            if match := _ON_A_CALL.fullmatch(sentence):
                by_outcome.setdefault(match[1], []).append((match[2], match[3].rstrip(".")))
            else:
                others.append(sentence)
    outcomes = [f"{outcome}: {'; '.join(_merged(calls))}." for outcome, calls in by_outcome.items()]
    sentences = [*dict.fromkeys(others), *outcomes]
    return " ".join(sentences) or "No worker's data was compared with that of the main process."


def _merged(calls: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Of pairs of a call's name and what is said of it."""
    alike: dict[tuple[str, str], list[str]] = {}
    for name, text in calls:
        alike.setdefault((name, _METHOD.sub("", text, count=1)), []).append(text)
    names: dict[str, list[str]] = {}
    for (name, _), texts in alike.items():
        methods = dict.fromkeys(match[0] for match in map(_METHOD.search, texts) if match)
        names.setdefault(_METHOD.sub(" and by ".join(methods), texts[0], count=1), []).append(name)
    return (f"{', '.join(own)}: {text}" for text, own in names.items())
