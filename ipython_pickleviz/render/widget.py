"""The interactive view as an ipywidget, for front ends without our extension."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets

MAX_OPEN = 50

_open: deque[ReportWidget] = deque()


class ReportWidget(anywidget.AnyWidget):
    """Shows ``report`` in its own output or, given an ``anchor``, in place of the static HTML with that class."""

    _esm = (Path(__file__).parent / "static" / "widget.js").read_text(encoding="utf-8")
    report = traitlets.Unicode().tag(sync=True)
    """The JSON, compressed and in base64, because some front ends save a widget's state in the notebook."""
    anchor = traitlets.Unicode().tag(sync=True)
    applies = traitlets.Bool().tag(sync=True)


def open_widget(report: str, anchor: str, serve: Callable[[Mapping[str, Any]], dict[str, Any]] | None) -> str:
    """Send a widget to the front end, and return its model id."""
    widget = ReportWidget(report=report, anchor=anchor, applies=serve is not None)
    if serve is not None:
        widget.on_msg(lambda _, request, _buffers: widget.send({**serve(request), "id": request["id"]}))
    if anchor:  # Closing one of these costs nothing, since the static report lies beneath it.
        _open.append(widget)
        if len(_open) > MAX_OPEN:
            _open.popleft().close()
    return str(widget.model_id)
