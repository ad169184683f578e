"""Put a report into words. The sentences stand in ``words.json``, which the browser's view reads too."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ipython_pickleviz import helper
from ipython_pickleviz.report.cells import cell_name
from ipython_pickleviz.report.model import (
    Crossing,
    Finding,
    Fix,
    Node,
    ReportData,
    RerunStep,
    Share,
    Unchecked,
    Verdict,
)
from ipython_pickleviz.report.sizes import size_text as size_text

_WORDS: dict[str, dict[str, str]] = json.loads(Path(__file__).with_suffix(".json").read_bytes())
MARKS, VERDICTS, SAFETY = _WORDS["marks"], _WORDS["verdicts"], _WORDS["safety"]
LANE_ENDS = _WORDS["laneEnds"]
USUAL_WORKERS = 4
_NOISE = 5_000_000
"""The check itself touches nearly so much memory."""
_WORTH_SHARING = 100_000
_SHARE_NAME = 64
_LINE = 98
WORTH_A_TABLE = 10_000
"""For fewer bytes, the text and the static page show the tree alone."""

_BIDI = frozenset("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=([kMGT]?B|s)\b)")
_PLACEHOLDER = re.compile(r"…|(?<!')<")
"""In a path, it stands for a step that has no code. A path from a local variable is not exact, but has none."""
_NOT_XML = frozenset("\ufffe\uffff")


def say(sentence: str, **values: object) -> str:
    """Fill in one of the shared sentences."""
    return _WORDS["sentences"][sentence].format(**values)


def printable(text: str, keep: str = "") -> str:
    """Spell out the characters that would steer a terminal, reorder a line or break an encoder, except ``keep``."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if char not in keep and _steers(char) else char for char in text)


def _steers(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or char in _BIDI or char in _NOT_XML


def clip(text: str, limit: int) -> str:
    """Shorten to ``limit`` characters."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def numbered(indices: Iterable[int]) -> str:
    """Such as "#1, #3", for the findings with these indices."""
    return ", ".join(f"#{index + 1}" for index in indices)


def keep_units(text: str) -> str:
    """Join each number to its unit with a space at which no line breaks."""
    return _BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", text)


def counted(number: int, noun: str) -> str:
    """Such as "1 worker" or "1,000 items"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def split_findings(data: ReportData) -> tuple[list[tuple[int, Finding]], list[tuple[int, Finding]]]:
    """The findings that matter here, and those that matter only elsewhere, each with its number."""
    entries = list(enumerate(data.findings, 1))
    return [item for item in entries if not item[1].elsewhere], [item for item in entries if item[1].elsewhere]


def verdict(data: ReportData) -> Verdict:
    """The state of the whole report on this machine."""
    here = [finding for finding in data.findings if not finding.elsewhere]
    if any(finding.severity == "error" for finding in here):
        return "fails"
    if not data.ok or not (here or (data.crossings and not data.silenced)):
        return "unchecked"
    return "warns" if here or _failing_destinations(data) else "ok"


def _failing_destinations(data: ReportData) -> list[str]:
    """Where an inspected object cannot go, although the report has no finding."""
    return [place.target for place in data.destinations if place.verdict == "fails" and not data.findings]


def is_quiet(data: ReportData) -> bool:
    """Whether the report is one line until the user opens it."""
    is_open = data.inspection or data.verbose
    return data.ok and not is_open and all(finding.elsewhere for finding in data.findings)


def crossing_text(crossing: Crossing) -> str:
    """Such as "DataLoader: sent to 2 workers started by spawn, 1.2 MB"."""
    parts = [crossing.summary.rstrip(".") or crossing.target]
    if crossing.size:
        parts.append(size_text(crossing.size, estimated=crossing.estimated))
    call = f"{crossing.label}: {', '.join(parts)}"
    return say("times", call=call, count=f"{crossing.times:,}") if crossing.times > 1 else call


def headline(data: ReportData) -> str:
    """The answer, in a few words."""
    if data.silenced:
        return f"{_answer(data)} ({say('silenced', count=data.silenced)})"
    return _answer(data)


def _headline_of(finding: Finding) -> str:
    """A finding that an earlier release has saved has no headline of its own."""
    earlier = _WORDS["headlinesOfEarlierReleases"]
    return finding.headline or earlier.get(finding.rule) or earlier.get(finding.stage) or earlier["default"]


def _answer(data: ReportData) -> str:
    here = [finding for finding in data.findings if not finding.elsewhere]
    errors = sum(finding.severity == "error" for finding in here)
    warnings = counted(len(here) - errors, "warning")
    if errors:
        sentence = "failsAndWarns" if len(here) > errors else "fails"
        return say(sentence, headline=_headline_of(here[0]), problems=counted(errors, "problem"), warnings=warnings)
    if not data.ok:
        return say("unfinishedAndWarns" if here else "unfinished", warnings=warnings)
    if observed := [finding for finding in here if finding.stage == "run"]:
        return say("warnsOfWorkers", headline=_headline_of(observed[0]), warnings=warnings)
    if here:
        return say("warns", warnings=warnings)
    if data.silenced:
        return say("onlySilenced")
    if failing := _failing_destinations(data):
        working = [place.target for place in data.destinations if place.verdict == "ok"]
        return say("failsWithSome" if working else "failsWith", failing=", ".join(failing), working=", ".join(working))
    if not data.crossings:
        return say("nothingSent")
    if all(crossing.action in ("inherit", "none") for crossing in data.crossings):
        return say("worksHere")
    return say("fine")


def elsewhere_text(data: ReportData) -> str:
    """One line for all that works here and fails under another start method; empty if there is none."""
    found = [finding for finding in data.findings if finding.elsewhere]
    if not found:
        return ""
    first = clip(found[0].path or found[0].name or found[0].type, 60)
    others = say("others", count=len(found) - 1) if len(found) > 1 else ""
    return say("elsewhere", first=first, others=others)


def quiet_text(data: ReportData) -> str:
    """All that a healthy cell says. After a comparison, that is its outcome, with the details if they fit the line."""
    count = len(shown_unchecked(data))
    rest = [say("uncheckedCount", count=count) if count else "", elsewhere_text(data)]
    if outcome := _WORDS["comparisons"].get(data.comparison or ("verified" if data.verified else "")):
        whole = _joined(headline(data), _comparison_text(data, outcome), *rest)
        return whole if len(whole) <= _LINE else _joined(headline(data), outcome, *rest)
    calls = "".join(map(crossing_text, data.crossings[:1]))
    if len(data.crossings) > 1:
        labels = dict.fromkeys(crossing.label for crossing in data.crossings)
        calls = f"{counted(len(data.crossings), 'call')}: {clip(', '.join(labels), 80)}"
    return _joined(headline(data), calls, data.watched.rstrip("."), data.compared.rstrip("."), *rest)


def _comparison_text(data: ReportData, outcome: str) -> str:
    text = data.compared.rstrip(".")
    return text if text.startswith(outcome) else ": ".join(filter(None, (outcome, text)))


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def below_quiet_line(data: ReportData) -> list[str]:
    """For a terminal, where that line cannot be opened."""
    compared = [] if data.compared.rstrip(".") in quiet_text(data) else [data.compared]
    return [*compared, *map(unchecked_text, shown_unchecked(data))]


def remark_lines(data: ReportData) -> list[str]:
    """What is right but wasteful. These follow even a healthy cell's one line."""
    return [say("remark", remark=remark) for remark in data.remarks]


def unchecked_text(item: Unchecked) -> str:
    """One line on what was not checked."""
    return "? " + ": ".join(filter(None, (say("unchecked"), item.path, item.reason)))


def finding_title(finding: Finding) -> str:
    """The heading of a finding."""
    return finding.title or finding.rule.replace("-", " ").capitalize()


def finding_facts(finding: Finding) -> list[str]:
    """Short remarks that follow a finding's path."""
    name = "" if finding.name == finding.path else finding.name
    facts = [name or finding.type, _WORDS["stages"][finding.stage]]
    if finding.count > 1:
        facts.append(say("alike", count=f"{finding.count:,}"))
    if finding.ranks:
        facts.append(f"rank{'s' if len(finding.ranks) > 1 else ''} {', '.join(map(str, finding.ranks))}")
    if not finding.exact and _PLACEHOLDER.search(finding.path):
        facts.append(say("approximate"))
    return [fact for fact in facts if fact]


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    """Labelled details for those who want more than the cause."""
    inside = finding.deepest_path if finding.deepest_path != finding.path else ""
    details = [
        ("error", finding.detail),
        ("raised", f"{inside} ({finding.deepest_type})" if inside and finding.deepest_type else inside),
        ("variable", finding.variable if finding.variable != finding.path else ""),
        ("defined", finding.defined_at),
        ("also", ", ".join(finding.more_paths)),
    ]
    return [(_WORDS["details"][label], value) for label, value in details if value]


def finding_fixes(data: ReportData, index: int) -> list[Fix]:
    """A finding's fixes, with the one that the repair takes first. One that only repeats the advice is left out."""
    finding = data.findings[index]
    taken = dict(zip(data.repair.covers, data.repair.fix_ids, strict=False)).get(index) if data.repair else None
    fixes = [fix for fix in finding.fixes if fix.safety != "advice" or fix.note != finding.advice or fix.snippet]
    return sorted(fixes, key=lambda fix: fix.id != taken)


def has_edits(finding: Finding) -> bool:
    return any(fix.safety != "advice" for fix in finding.fixes)


def is_repaired(data: ReportData, index: int) -> bool:
    """Whether the report's repair covers a finding. If it does not, the user needs the advice."""
    return data.repair is not None and index in data.repair.covers


def repair_scope(data: ReportData, covers: Sequence[int]) -> str:
    """Such as "To repair all 3". Findings that matter only elsewhere are not shown, and so not counted."""
    here = [number for number, _ in split_findings(data)[0]] or range(1, len(data.findings) + 1)
    numbers = [number for number in here if number - 1 in covers]
    if len(numbers) < len(here):
        return say("repairsSome", numbers=numbered(covers))
    return say({1: "repairsOne", 2: "repairsBoth"}.get(len(here), "repairsAll"), count=len(here))


def repair_cautions(data: ReportData) -> list[str]:
    """What to know before the repair: what each fix may change, and then that it will not be compared."""
    notes = data.repair.notes if data.repair else ()
    warnings = [note for note in notes if note.startswith(tuple(_WORDS["warningsOfRepair"].values()))]
    if data.repair is None or data.repair.safety == "safe":
        return warnings
    covers = [index for index in data.repair.covers if index < len(data.findings)]  # An abridged copy has fewer.
    taken = {index: fix.note for index in covers for fix in finding_fixes(data, index)[:1]}
    by_finding: dict[str, list[str]] = {}
    for note in notes:
        if note not in warnings:
            numbers = numbered(index for index, own in taken.items() if note in own)
            by_finding.setdefault(f"{numbers}: " if numbers else "", []).append(note)
    lines = [f"  {label}{' '.join(own)}" for label, own in by_finding.items()]
    return [say("beforeRepair"), *lines, *warnings] if lines else warnings


def shown_unchecked(data: ReportData) -> list[Unchecked]:
    return [item for item in data.unchecked if data.verbose or not item.follows_finding]


def fix_heading(fix: Fix, position: int) -> str:
    """Such as "Fix (safe): Reopen the file in each worker"."""
    if fix.safety == "advice":
        return f"Advice: {fix.title}"
    return f"{'Or' if position else 'Fix'} ({SAFETY[fix.safety]}): {fix.title}"


def without_helper(diff: str) -> str:
    """The diff of ``share_with_workers.py`` comes last, and is hundreds of lines."""
    own, heading, _ = diff.partition(f"\n+++ {helper.FILE}\n")
    return f"{own}{heading}@@ this file comes with picklecheck, and is not shown here @@\n" if heading else diff


def node_facts(node: Node) -> str:
    """A node's shape, count and size."""
    facts = [node.detail] if node.detail else []
    if node.length is not None and node.status != "more":
        facts.append(counted(node.length, "item"))
    # A culprit is measured with a placeholder where pickling failed, so a small size says nothing.
    if node.size and (node.inside or not node_flag(node) or node.size >= 1000):
        facts.append(size_text(node.size, estimated=node.estimated))
    if node.shared and not node.findings:
        facts.append(say("shared"))
    return ", ".join(facts)


def node_flag(node: Node) -> str:
    """Says in words what a node's colour says, with the numbers of its findings."""
    flag = _WORDS["flags"].get(node.status, "")
    numbers = numbered(node.findings[:3])
    return say("seeFindings", flag=flag, numbers=numbers) if flag and numbers else flag


def memory_text(memory: int, workers: int) -> str:
    size = size_text(max(memory, _NOISE) * workers)
    return say("little", size=size) if memory < _NOISE else size


def seconds_text(seconds: float) -> str:
    return say("moment") if seconds < 0.095 else f"{seconds:.{1 if seconds < 9.95 else 0}f} s"


def inspected_size(data: ReportData) -> int:
    sent = [crossing.size or 0 for crossing in data.crossings if crossing.action != "return"]
    return max(sent, default=0) if data.shares else 0


def share_cells(share: Share) -> tuple[str, str, str, str]:
    """Its name, type, size and percentage. A long name loses its front, which it has in common with the others."""
    name = say("restOfOne" if share.nested else "restOfAll") if share.rest else share.name or share.path
    if len(name) > _SHARE_NAME:
        name = "…" + name[1 - _SHARE_NAME :]
    kind = ", ".join(filter(None, (share.type, say("shared") if share.shared else "")))
    percent = "" if share.percent is None else f"{share.percent}%"
    return name, kind, size_text(share.size, estimated=share.estimated), percent


def cost_lines(data: ReportData) -> list[str]:
    """What the workers of an inspected object cost, and what would make that less."""
    workers = max((crossing.workers for crossing in data.crossings), default=0) or USUAL_WORKERS
    mapped = max((cost.mapped for cost in data.costs), default=0)
    lines, who = [], counted(workers, "worker")
    for cost in data.costs if inspected_size(data) + mapped >= WORTH_A_TABLE else ():
        memory, total = memory_text(cost.memory, 1), memory_text(cost.memory, workers)
        method, seconds = _WORDS["methods"][cost.method], seconds_text(cost.seconds * workers)
        lines.append(say("cost", method=method, memory=memory, total=total, workers=who, seconds=seconds))
        if cost.shared >= _WORTH_SHARING:
            lines.append(say("once", method=cost.method, size=size_text(cost.shared), what=_WORDS["once"][cost.method]))
    if lines and mapped:
        lines.append(say("mapped", size=size_text(mapped)))
    if lines:
        lines.append(say("apart"))
    if saving := data.saving:
        form, size = _WORDS["forms"][saving.form], size_text(saving.size)
        now = say("savingNow", size=size_text(saving.memory)) if saving.memory else ""
        lines.append(say("saving", path=saving.path, rows=f"{saving.rows:,}", now=now, form=form, size=size))
    return lines


def rerun_text(steps: Sequence[RerunStep]) -> str:
    """Which cells to run after editing by hand; empty if there are none."""
    names = []
    for step in steps:
        name = cell_name(step.id, step.execution_count, "an earlier cell")
        names.append(f"{name} ({step.caution.rstrip('.')})" if step.caution else name)
    return f"After making the edits by hand, run again: {', then '.join(names)}." if names else ""
