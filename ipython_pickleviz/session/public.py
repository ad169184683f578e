"""The public ``Report``: a facade over the data and its renderers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipython_pickleviz.notebook.shell import home, running_shell
from ipython_pickleviz.repair.plan import RepairPlan
from ipython_pickleviz.report.codec import read_report, to_json
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import Cost, Crossing, Destination, Finding, Graph, ReportData, Share, Unchecked
from ipython_pickleviz.session.applying import apply
from ipython_pickleviz.session.exploring import Explorer
from ipython_pickleviz.session.fixing import Fixing


class Report:
    """What a check found. It holds types, names and sizes, and none of the objects."""

    def __init__(self, data: ReportData, root: Path | None = None, explorer: Explorer | None = None) -> None:
        self._data, self._explorer = data, explorer
        self._repair = None
        self._root = Path()
        if data.repair is not None:
            self._root = root = root or home(running_shell() if data.repair.live else None)
            self._repair = RepairPlan(data.repair, root, len(data.findings), apply)

    @classmethod
    def from_dict(cls, saved: object) -> Report:
        """Read what ``to_dict`` gave, in this release or an earlier one. Raises ``ValueError`` for anything else."""
        return cls(read_report(saved))

    @property
    def ok(self) -> bool:
        """True if there is no error, and no limit has left anything unchecked."""
        return self._data.ok

    @property
    def findings(self) -> list[Finding]:
        """Worst first."""
        return list(self._data.findings)

    @property
    def unchecked(self) -> list[Unchecked]:
        return list(self._data.unchecked)

    @property
    def silenced(self) -> int:
        """How many findings are left out because they were silenced."""
        return self._data.silenced

    @property
    def crossings(self) -> list[Crossing]:
        return list(self._data.crossings)

    @property
    def destinations(self) -> list[Destination]:
        """For ``%picklecheck EXPRESSION``, the verdict for each place that the object could go to."""
        return list(self._data.destinations)

    @property
    def shares(self) -> list[Share]:
        """For an object that was inspected, where its bytes are."""
        return list(self._data.shares)

    @property
    def costs(self) -> list[Cost]:
        """For an object that was inspected, what it costs one worker under each start method that was measured."""
        return list(self._data.costs)

    @property
    def graph(self) -> Graph:
        return self._data.graph

    @property
    def repair(self) -> RepairPlan | None:
        """The best fix of every finding, composed; ``None`` if no edit is known."""
        return self._repair

    def to_dict(self) -> dict[str, Any]:
        return to_json(self._data)  # type: ignore[no-any-return]

    def to_text(self, *, color: bool = False, verbose: bool = False) -> str:
        """The short report or, if ``verbose``, also each fix's diff, the other fixes and the library's own error.

        It has only characters that standard output and a file in the system's encoding can both hold.
        """
        from ipython_pickleviz.render.text import to_text

        return legible(to_text(self._shown(verbose=verbose), color=color))

    def _shown(self, *, verbose: bool) -> ReportData:
        return replace(self._data, verbose=True) if verbose else self._data

    def to_html(self) -> str:
        """A page that stands alone."""
        from ipython_pickleviz.render.html import to_page

        return to_page(self._data)

    def to_dot(self) -> str:
        from ipython_pickleviz.render.dot import to_dot

        return to_dot(self._data)

    def show(self, *, verbose: bool = False) -> None:
        """Display it in a notebook, or print it."""
        from ipython_pickleviz.render.bundle import show

        fixing = Fixing.last = Fixing(self._data, self._root)
        token = self._explorer.publish() if self._explorer else ""

        def serve(request: Mapping[str, Any]) -> dict[str, Any]:
            explores = request["action"] == "explore"
            return Explorer.answer({**request, "token": token}) if explores else fixing.serve(request)

        fixing.view = show(self._shown(verbose=verbose), serve, token, rewrites=fixing.rewrites)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Report ok={self.ok}, findings={len(self._data.findings)}>"

    def _ipython_display_(self) -> None:
        self.show()

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from ipython_pickleviz.render.bundle import mime_bundle

        return mime_bundle(self._data, live=False)


def summary(report: Report) -> str:
    """One line for the error that stops a cell."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if not errors:
        return "; ".join(item.reason for item in report.unchecked if item.limit)
    first = errors[0]
    more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    path = first.path if len(first.path) <= 120 else f"{first.path[:80]}…{first.path[-39:]}"
    return legible(f"{first.title}: {path}{more}")
