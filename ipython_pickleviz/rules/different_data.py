"""Items that a real worker makes otherwise than this process."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import DifferentItems
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, short_type


def _message(problem: Problem) -> str:
    return f"This {short_type(problem.blamed)} does not give the same items: {problem.observed(DifferentItems).where}."


RULE = Rule(
    id="different-data",
    title="A worker gives other data",
    headline=NOT_THE_SAME,
    explanation=(
        "`--compare` fetched the same items, with the same seeds, in a real worker and in a copy of your process, and "
        "they differ. A spawned worker lacks the settings that you have made in a library, and hashes strings with "
        "another seed, which changes `hash()` and the order of a set."
    ),
    symptoms=("The results differ between Linux and macOS", "The train and test split changes from epoch to epoch"),
    advice=(
        "Use `zlib.crc32` or `hashlib` in place of `hash()`, and sort sets. Repeat a library's settings, such as "
        "`torch.set_default_dtype`, in a `worker_init_fn`."
    ),
    observes=DifferentItems,
    message=_message,
)
