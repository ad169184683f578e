"""Words for titles, notes and new names."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Iterable, Sequence

from ipython_pickleviz.repair.syntax.document import parent
from ipython_pickleviz.repair.syntax.scopes import callee, last_word

_ROLES = {
    "defaultdict": "default_value",
    "filter": "keep",
    "lambda": "transform",
    "map": "transform",
    "imap": "transform",
    "set_transform": "transform",
    "with_transform": "transform",
    "from_generator": "generate_rows",
    "submit": "task",
    "apply_async": "task",
    "starmap": "task",
    "append": "step",
}


def listed(names: Iterable[str]) -> str:
    """Return names as code, joined with commas and "and"."""
    *first, last = [f"`{name}`" for name in dict.fromkeys(names)]
    return f"{', '.join(first)} and {last}" if first else last


def tuple_text(items: Sequence[str]) -> str:
    """Return the source of a tuple of these expressions."""
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def snake(name: str) -> str:
    """Return a name in lower case with underscores, fit to be part of an identifier."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", name)
    return re.sub(r"\W+", "_", spaced).strip("_").lower()


def lambda_name(node: ast.Lambda) -> str:
    """Return a name for a lambda, from what it is stored or passed as, or else from what it calls."""
    above, word = parent(node), ""
    if isinstance(above, ast.keyword):
        word = above.arg or ""
    elif isinstance(above, ast.Assign):
        word = last_word(above.targets[0]).strip("_")
        if isinstance(above.targets[0], ast.Name):
            word += "_fn"
    elif isinstance(above, ast.Dict) and node in above.values:
        word = snake(str(getattr(above.keys[above.values.index(node)], "value", "")))
        if word and not word.endswith("_fn"):
            word += "_fn"
    elif called := snake(callee(above)):
        word = _ROLES.get(called) or (called.removeprefix("register_") if called.endswith("hook") else f"{called}_fn")
    if word.isidentifier() and not keyword.iskeyword(word):
        return word
    return f"apply_{snake(callee(node.body))}" if callee(node.body) else "step"
