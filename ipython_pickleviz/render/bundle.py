"""Put a report into a notebook's output, or onto a terminal."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ipython_pickleviz.notebook.frontend import frontend
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.render import origin, words
from ipython_pickleviz.render.abridge import abridgements
from ipython_pickleviz.render.html import line_to_html, to_html
from ipython_pickleviz.render.steps import IN_IPYTHON, IN_PYTHON
from ipython_pickleviz.render.text import to_text
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.report.legible import print_legibly
from ipython_pickleviz.report.model import MIME_TYPE, ReportData

MAX_BYTES = 300_000
WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
Serve = Callable[[Mapping[str, Any]], dict[str, Any]]
HandOver = Callable[[str, dict[str, Any]], None]
"""Has a widget show what has come of the fix with this key."""

_NOTEBOOK_PATH = re.compile(r'(?<="vscode-notebook-cell:)[^"#]*')
"""The part of a VS Code cell's id that says where the user keeps the notebook."""
_SCRIPT = Path(__file__).parent / "static" / "widget.js"
_ENVELOPE = 4_000
"""Room for the output's metadata, and for the widget's other traits and its layout."""


def mime_bundle(data: ReportData, *, live: bool) -> dict[str, Any]:
    """The report as JSON, HTML and text. If ``live``, a front end with someone watching also gets the widget.

    JupyterLab shows an error for a saved widget view whose kernel is gone. So there the bundle names no view: the
    widget finds the HTML on the page and takes its place, and what is saved needs no kernel.
    """
    bundle, packed, anchor = _prepare(data, live=live)
    if packed:
        _add_widget(bundle, anchor, None, report=packed)
    return bundle


def show(data: ReportData, serve: Serve | None = None, token: str = "", *, rewrites: bool = False) -> HandOver | None:
    """Display the report in the running shell, or print it where there is no notebook.

    ``serve`` answers the widget, and ``token`` lets the extension ask for the live objects.
    """
    if frontend() == "terminal":
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print_legibly(to_text(data, color=color, steps=IN_PYTHON if running_shell() is None else IN_IPYTHON))
        return None
    bundle, packed, anchor = _prepare(data, live=True)
    metadata = {MIME_TYPE: {"origin": origin.stamp(), "live": token}}
    if not packed:
        running_shell().display_pub.publish(bundle, metadata=metadata)
        return None
    return _publish_with_widget(bundle, metadata, anchor, serve, report=packed, rewrites=rewrites)


def show_handover(handover: dict[str, Any], text: str, serve: Serve) -> Callable[[dict[str, Any]], None] | None:
    """Display what has come of a repair, with Undo, or else as ``text``. Returns the function that renews it."""
    anchor = _new_anchor() if frontend() == "jupyter" else ""
    bundle = {"text/plain": text, "text/html": line_to_html(text, anchor)}
    if frontend() == "batch":
        running_shell().display_pub.publish(bundle)
        return None
    hand_over = _publish_with_widget(bundle, {}, anchor, serve, handovers={"all": handover})
    return None if hand_over is None else partial(hand_over, "all")


def _new_anchor() -> str:
    return f"pickleviz-{os.urandom(8).hex()}"


def _publish_with_widget(
    bundle: dict[str, Any], metadata: dict[str, Any], anchor: str, serve: Serve | None, **traits: Any
) -> HandOver | None:
    if anchor:  # The output need not wait for ipywidgets to be imported.
        running_shell().display_pub.publish(bundle, metadata=metadata)
    hand_over = _add_widget(bundle, anchor, serve, **traits)
    if not anchor:
        running_shell().display_pub.publish(bundle, metadata=metadata)
    return hand_over


def _prepare(data: ReportData, *, live: bool) -> tuple[dict[str, Any], str, str]:
    """The fullest bundle that fits; the widget's copy of the report, if it is wanted; and its anchor, if it has one."""
    kind = frontend() if live and not words.is_quiet(data) and _SCRIPT.exists() else "batch"
    interactive = kind in ("jupyter", "other")
    anchor = _new_anchor() if kind == "jupyter" else ""
    steps = IN_IPYTHON if live else IN_PYTHON
    room = MAX_BYTES - _ENVELOPE - (_saved_size(_SCRIPT.read_text(encoding="utf-8")) if interactive else 0)
    bundle: dict[str, Any] = {}
    packed = ""
    for copy in abridgements(data):
        source = _NOTEBOOK_PATH.sub("", _encodable(json.dumps(to_json(copy), ensure_ascii=False)))
        if len(source) > room:
            continue
        bundle = {MIME_TYPE: json.loads(source), "text/plain": to_text(copy, steps=steps)}
        packed = base64.b64encode(zlib.compress(source.encode())).decode() if interactive else ""
        if _saved_size(bundle) + len(packed) > room:
            continue
        for picture in (True, False):
            bundle["text/html"] = to_html(copy, picture=picture, anchor=anchor, hint=steps.repair)
            excess = _saved_size(bundle) + len(packed) - room
            if excess <= 0:
                return bundle, packed, anchor
            if len(copy.graph.nodes) > 200:  # Fewer healthy nodes are a smaller loss than the picture.
                break
    return bundle, packed, anchor


def _add_widget(bundle: dict[str, Any], anchor: str, serve: Serve | None, **traits: Any) -> HandOver | None:
    with contextlib.suppress(Exception):  # Without a working ipywidgets, the static report still says everything.
        from ipython_pickleviz.render.widget import open_widget

        widget = open_widget(anchor, serve, **traits)
        if not anchor:
            bundle[WIDGET_TYPE] = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
        return widget.hand_over
    return None


def _encodable(source: str) -> str:
    """Replace lone surrogates, as in undecodable file names, which would keep a notebook from being saved."""
    return source.encode(errors="replace").decode()


def _saved_size(value: str | dict[str, Any]) -> int:
    """The bytes that a text or a bundle takes in an ``.ipynb`` file, which indents JSON and splits text into lines."""
    if isinstance(value, dict):
        value = {
            kind: part.splitlines(keepends=True) if isinstance(part, str) else part for kind, part in value.items()
        }
    nested = {"cells": [{"outputs": [{"data": value}]}]}
    return len(json.dumps(nested, indent=1, ensure_ascii=False).encode())
