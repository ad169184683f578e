"""Write docs/rules.md from the rules themselves: `make docs`."""

from __future__ import annotations

import textwrap
from pathlib import Path

from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.rules.rule import Rule

PAGE = Path(__file__).with_name("rules.md")
_HEAD = """\
<!-- Made from ipython_pickleviz/rules by `make docs`. -->

# Rules

Search this page for the error that you saw. A report quotes the heading and the advice of its rule, and its JSON gives
the id. For the edits that are offered, see [Repairs](repairs.md).
"""


def _entry(rule: Rule) -> str:
    symptoms = "\n".join(f"> `{symptom}`\n>" if "`" not in symptom else f"> {symptom}\n>" for symptom in rule.symptoms)
    prose = (_fill(text) for text in (rule.explanation, f"**What to do.** {rule.advice}"))
    parts = (f'<a id="{rule.id}"></a>', f"## {rule.title} (`{rule.id}`)", symptoms.removesuffix("\n>"), *prose)
    return "\n\n".join(filter(None, parts))


def _fill(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def page() -> str:
    rules = sorted(RULES.values(), key=lambda rule: rule.id)
    index = _fill(" · ".join(f"[{rule.id}](#{rule.id})" for rule in rules))
    return "\n\n".join((_HEAD.rstrip(), index, *map(_entry, rules))) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
