"""The folded graph as DOT, and as SVG laid out by Graphviz."""

from __future__ import annotations

import html
import re

from ipython_pickleviz.render.fold import Branch, fold, walk
from ipython_pickleviz.render.layout import lay_out
from ipython_pickleviz.render.words import clip, node_facts, node_flag, printable
from ipython_pickleviz.report.model import NodeStatus, ReportData

_FONT = "Helvetica,Arial,sans-serif"
_RED, _AMBER, _GREY, _MUTED = "#c62a2f", "#946200", "#b4bac2", "#59636e"
_NODES: dict[NodeStatus, dict[str, str]] = {
    "culprit": {"color": _RED, "fillcolor": "#fdecec", "penwidth": "2.2"},
    "warning": {"color": _AMBER, "fillcolor": "#fff5d9", "penwidth": "2.2"},
    "path": {"color": _MUTED, "fillcolor": "white", "penwidth": "1.4"},
    "ok": {},
    "unchecked": {"color": _MUTED, "style": "rounded,filled,dashed"},
    "more": {"style": "rounded,dashed"},
}
_INK = {"culprit": _RED, "warning": _AMBER}


def to_dot(data: ReportData) -> str:
    """DOT source in which the ways to findings are open and healthy branches are folded."""
    import graphviz

    dot = graphviz.Digraph(
        "picklecheck",
        graph_attr={"rankdir": "LR", "bgcolor": "white", "pad": "0.15", "nodesep": "0.14", "ranksep": "0.25"},
        node_attr={"shape": "box", "style": "rounded,filled", "color": _GREY, "fillcolor": "#f6f8fa"},
        edge_attr={"color": _GREY, "fontcolor": _MUTED, "arrowsize": "0.6", "fontname": _FONT, "fontsize": "10"},
    )
    dot.attr("node", fontname=_FONT, fontsize="11", margin="0.14,0.06", height="0.3")
    branches = list(walk(fold(data)))
    drawn = {branch.node.id for branch in branches}
    tones: dict[int, str] = {}
    for branch in reversed(branches):
        below = {tones[child.node.id] for child in branch.children} | {_INK.get(branch.node.status, "")}
        tones[branch.node.id] = next((tone for tone in (_RED, _AMBER) if tone in below), "")
    for branch in branches:
        name = f"n{branch.node.id}"
        dot.node(name, _label(branch), **_NODES[branch.node.status])
        for child in branch.children:
            tone = tones[child.node.id]
            style = {"color": tone, "fontcolor": tone, "penwidth": "1.8"} if tone else {}
            dot.edge(name, f"n{child.node.id}", _edge_label(child.label), **style)
        for link in branch.links:
            if link.target in drawn:
                dot.edge(name, f"n{link.target}", _edge_label(link.label), style="dashed", weight="0")
    return str(dot.source).encode("ascii", "xmlcharrefreplace").decode()  # all text stands in HTML labels


def to_svg(data: ReportData) -> str:
    """The picture of ``to_dot``. Raises ``LayoutError``."""
    svg = lay_out(to_dot(data))
    return re.sub(r"<!--.*?-->\n?|<title>[^<]*</title>\n?", "", svg[svg.index("<svg") :], flags=re.DOTALL)


def _escape(text: str) -> str:
    # Graphviz expands \N, \G and the like even in HTML labels, and does so after it has read the entities.
    return html.escape(printable(clip(text, 40))).replace("\\", "\\\\").replace("]", "&#93;")


def _edge_label(label: str) -> str | None:
    return f"<{_escape(label)}>" if label.strip() else None


def _label(branch: Branch) -> str:
    node = branch.node
    name = _escape((node.label or node.type).strip() or "?") + (" …" if branch.folded else "")
    rows = [name if node.status in ("ok", "more") else f"<b>{name}</b>"]
    for text, color in ((node_facts(node), _MUTED), (node_flag(node), _INK.get(node.status, _MUTED))):
        if text:
            rows.append(f'<font point-size="9" color="{color}">{_escape(text)}</font>')
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'
