"""The report for a terminal, a log or ``str()``."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from ipython_pickleviz.render import lanes, words
from ipython_pickleviz.render.outline import outline
from ipython_pickleviz.render.steps import IN_PYTHON, NextSteps
from ipython_pickleviz.report.model import Batch, Finding, Fix, Lane, ReportData

_WIDTH = 100
_STYLES = {
    "fails": "1;31",
    "culprit": "1;31",
    "warns": "1;33",
    "warning": "1;33",
    "unchecked": "1",
    "good": "32",
    "bad": "31",
    "path": "1",
    "dim": "2",
}
_REPEATS = ("34", "35", "36", "32", "94", "95")
_STYLES |= {f"repeat{number}": code for number, code in enumerate(_REPEATS)}


def to_text(data: ReportData, *, color: bool = False, steps: NextSteps = IN_PYTHON) -> str:
    """The verdict, the findings, the tree, and how to repair all. A healthy cell's report is one line."""
    return "\n".join(_Writer(data, steps, color=color).lines())


def _style_of(batch: Batch) -> str:
    return "" if batch.repeat is None else f"repeat{batch.repeat % len(_REPEATS)}"


class _Writer:
    def __init__(self, data: ReportData, steps: NextSteps, *, color: bool) -> None:
        self.data, self.steps, self.color = data, steps, color

    def paint(self, text: str, style: str = "") -> str:
        text = words.printable(text, keep="\t")
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.color and text and style in _STYLES else text

    def prose(self, text: str, indent: int, style: str = "") -> Iterator[str]:
        for paragraph in text.replace("\r\n", "\n").split("\n"):
            plain = words.keep_units(words.printable(paragraph))
            margin = indent + min(len(plain) - len(plain.lstrip(" ")), _WIDTH // 2)  # A stack's lines are indented.
            for line in textwrap.wrap(plain.lstrip(), _WIDTH - margin, break_long_words=False, break_on_hyphens=False):
                yield " " * margin + self.paint(line.replace("\N{NO-BREAK SPACE}", " "), style)

    def lines(self) -> Iterator[str]:
        data, verdict = self.data, words.verdict(self.data)
        mark = words.MARKS[verdict]
        if words.is_quiet(data):
            yield self.paint(f"{mark} {words.quiet_text(data)}", "dim")
            yield from self.remarks()
            return
        yield self.paint(f"{mark} {words.headline(data)}", "good" if verdict == "ok" else verdict)
        for crossing in data.crossings:
            yield from self.prose(words.crossing_text(crossing), 2, "dim")
        yield from self.prose(data.watched, 2, "dim")
        for title in data.verified:
            yield from self.prose("✓ " + words.say("verified", fixes=title), 2, "good")
        yield from self.prose(data.compared, 2, "dim")
        yield from self.remarks()
        here, elsewhere = words.split_findings(data)
        for number, finding in here + elsewhere if data.verbose else here:
            yield ""
            yield from self.finding(number, finding)
        for section in (
            self.elsewhere(),
            self.tree(),
            self.shares(),
            self.destinations(),
            self.unchecked(),
            self.next_steps(),
        ):
            if lines := list(section):
                yield ""
                yield from lines

    def remarks(self) -> Iterator[str]:
        for line in words.remark_lines(self.data):
            yield from self.prose(line, 2)

    def finding(self, number: int, finding: Finding) -> Iterator[str]:
        style = "fails" if finding.severity == "error" else "warns"
        yield self.paint(f"#{number} {finding.severity}: {words.finding_title(finding)}", style)
        facts = ", ".join(words.finding_facts(finding))
        yield f"   {self.paint(finding.path, 'path')}  {self.paint(f'({facts})', 'dim')}"
        if finding.source is not None:
            yield f"   {self.paint(f'{finding.source.place} │', 'dim')} {self.paint(finding.source.text)}"
        yield from self.prose(finding.message, 3)
        if finding.lanes:
            yield from self.prose(lanes.caption(finding.lanes), 3, "dim")
            yield from self.lanes(finding.lanes)
        fixes = words.finding_fixes(self.data, number - 1)
        if self.data.verbose:
            for label, value in words.finding_details(finding):
                yield from self.prose(f"{label}: {value}", 3, "dim")
            yield from self.prose(finding.advice, 3)
            for position, fix in enumerate(fixes):
                yield from self.fix(fix, position, finding.advice)
            return
        if not words.is_repaired(self.data, number - 1):
            yield from self.prose(finding.advice, 3)
            for fix in fixes:
                if fix.safety == "advice":
                    yield from self.fix(fix, 0, finding.advice)
        if best := next((fix for fix in fixes if fix.safety != "advice"), None):
            yield from self.prose(words.fix_heading(best, 0), 3, "good")

    def lanes(self, drawn: Sequence[Lane]) -> Iterator[str]:
        """A line for each worker, with the batches in columns. A lane that is too long goes on below."""
        names = [lanes.lane_name(lane, drawn) for lane in drawn]
        margin = 5 + max(map(len, names))
        column = max((len(lanes.batch_text(batch)) for lane in drawn for batch in lane.batches), default=0)
        for name, lane in zip(names, drawn, strict=True):
            cells = [(lanes.batch_text(batch).ljust(column), _style_of(batch)) for batch in lane.batches]
            cells += [
                (lanes.rest_text(lane), "dim"),
                (lanes.end_text(lane), "warns" if lane.end == "waits" else "fails"),
            ]
            line, used = f"     {name}".ljust(margin), margin
            for text, style in cells:
                if not text:
                    continue
                if used > margin and used + 2 + len(text) > _WIDTH:
                    yield line.rstrip()
                    line, used = " " * margin, margin
                line += "  " + self.paint(text, style)
                used += 2 + len(text)
            yield line.rstrip()

    def fix(self, fix: Fix, position: int, advice: str) -> Iterator[str]:
        yield from self.prose(words.fix_heading(fix, position), 3, "good")
        if fix.note != advice:
            yield from self.prose(fix.note, 5)
        if code := fix.diff or fix.snippet:
            for line in code.replace("\r\n", "\n").rstrip("\n").split("\n"):
                style = {"+": "good", "-": "bad", "@": "dim"}.get(line[:1], "") if fix.diff else ""
                yield ("     " + self.paint(line, style)).rstrip()

    def elsewhere(self) -> Iterator[str]:
        if not self.data.verbose and (text := words.elsewhere_text(self.data)):
            numbers = ", ".join(f"#{number}" for number, _ in words.split_findings(self.data)[1])
            yield from self.prose(f"! {text} ({numbers})", 0, "dim")

    def next_steps(self) -> Iterator[str]:
        data, steps = self.data, self.steps
        if not data.verbose and any(words.finding_details(it) or words.has_edits(it) for it in data.findings):
            what = "the edits and other details" if any(map(words.has_edits, data.findings)) else "details"
            yield from self.prose(f"For {what}, {steps.for_details}.", 0, "dim")
        covers = steps.covers
        if data.repair is not None:
            if data.verbose:
                yield from self.prose(words.rerun_text(data.repair.steps), 0)
            if steps.repair and covers is None:
                covers = data.repair.covers
                for caution in words.repair_cautions(data):
                    yield from self.prose(caution, 0)
        if steps.repair and covers:
            yield from self.prose(f"{words.repair_scope(data, covers)}, run:", 0)
            yield "  " + self.paint(steps.repair, "path")

    def tree(self) -> Iterator[str]:
        for line in outline(self.data):
            style = "dim" if line.status == "more" else line.status
            parts = (self.paint(line.text, style), self.paint(line.facts and f"({line.facts})", "dim"))
            yield self.paint(line.guide, "dim") + "  ".join(filter(None, (*parts, self.paint(line.flag, style))))

    def shares(self) -> Iterator[str]:
        total = words.inspected_size(self.data)
        if total >= words.WORTH_A_TABLE:
            yield words.say("shares", size=words.size_text(total)) + ":"
            for share in self.data.shares:
                name, kind, size, percent = words.share_cells(share)
                row = self.paint(f"{percent:>6} {size:>8}  {'  ' if share.nested else ''}{name}")
                yield f"{row}  {self.paint(f'({kind})', 'dim')}" if kind else row

    def destinations(self) -> Iterator[str]:
        width = max((len(place.target) for place in self.data.destinations), default=0)
        for place in self.data.destinations:
            verdict = f"{words.MARKS[place.verdict]} {words.VERDICTS[place.verdict]}"
            cells = (self.paint(place.target.ljust(width)), self.paint(verdict.ljust(11), place.verdict))
            yield f"{cells[0]}  {cells[1]}  {self.paint(place.summary, 'dim')}".rstrip()
            yield from self.prose(place.advice, width + 2)
        for line in words.cost_lines(self.data):
            yield from self.prose(line, 0)

    def unchecked(self) -> Iterator[str]:
        for item in words.shown_unchecked(self.data):
            yield from self.prose(words.unchecked_text(item), 0)
        yield from self.prose(self.data.abridged, 0, "dim")
