"""Keep a literal that may be a secret from being written a second time. Files get committed, and reports shared."""

from __future__ import annotations

import ast
import re
from collections import Counter

from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax.document import Document, find, parent
from ipython_pickleviz.repair.syntax.scopes import last_word

_NAMED = re.compile(
    r"(?i)secret|passw|pwd|credential|authorization|(api|access|private)[-_]?key|(^|[-_])(token|auth|dsn)$"
)
_SPECIAL_TOKEN = re.compile(r"[<\[]/?\|?\w+\|?[>\]]")
_SHAPED = re.compile(
    r"://[^/\s:@]+:[^/\s@]+@|(?i:\b(password|pwd|token|sig)=\S|^bearer )|PRIVATE KEY|^AKIA"
    r"|^(sk|hf|ghp|xox\w)[-_][\w-]{8}|^(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+=]{32,}$"
)


def refuse_copies(old: Document | None, new: Document) -> None:
    """Refuse an edit that gives a file such a literal, or one more of it."""
    if _suspects(new) - (_suspects(old) if old else Counter()):
        raise CannotFixError("the edit would copy what may be a secret into a file; read that from the environment")


def _suspects(document: Document) -> Counter[str]:
    texts = ((node, node.value) for node in find(document.tree, ast.Constant) if isinstance(node.value, str))
    return Counter(text for node, text in texts if _SHAPED.search(text) or (_is_value(text) and _is_named(node)))


def _is_value(text: str) -> bool:
    return len(text) > 3 and not _SPECIAL_TOKEN.fullmatch(text)


def _is_named(node: ast.AST) -> bool:
    above, names = parent(node), []
    if isinstance(above, (ast.Tuple, ast.List)):
        return _is_named(above)
    if isinstance(above, ast.keyword):
        names = [above.arg or ""]
    elif isinstance(above, ast.Dict) and node in above.values:
        names = [str(getattr(above.keys[above.values.index(node)], "value", ""))]
    elif isinstance(above, (ast.Assign, ast.AnnAssign)):
        targets = above.targets if isinstance(above, ast.Assign) else [above.target]
        names = [last_word(item) or str(getattr(getattr(item, "slice", item), "value", "")) for item in targets]
    return any(map(_NAMED.search, names))
