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
    """The JSON, compressed and in base64, because some front ends save a widget's state in the notebook.

    Without a report, the widget shows only the handover under the key "all".
    """
    anchor = traitlets.Unicode().tag(sync=True)
    applies = traitlets.Bool().tag(sync=True)
    rewrites = traitlets.Bool().tag(sync=True)
    """Whether edited cells will rewrite themselves, or must be pasted."""
    handovers = traitlets.Dict().tag(sync=True)
    """What has come of each fix that was applied."""

    def hand_over(self, key: str, handover: dict[str, Any]) -> None:
        self.handovers = {**self.handovers, key: handover}


def open_widget(
    anchor: str, serve: Callable[[Mapping[str, Any]], dict[str, Any]] | None, **traits: Any
) -> ReportWidget:
    """Send a widget to the front end."""
    widget = ReportWidget(anchor=anchor, applies=serve is not None, **traits)
    if serve is not None:
        widget.on_msg(lambda _, request, _buffers: widget.send({**serve(request), "id": request["id"]}))
    if anchor:  # Closing one of these costs nothing, since the static report lies beneath it.
        _open.append(widget)
        if len(_open) > MAX_OPEN:
            _open.popleft().close()
    return widget
