/** Puts a report into words. The sentences stand in `render/words.json`, which the static formats read too. */
import words from "../../../ipython_pickleviz/render/words.json";
import type { Crossing, Finding, Fix, GraphNode, Repair, Report, Status, Verdict } from "./report";

export const { marks: MARKS, verdicts: VERDICTS, safety: SAFETY, methods: METHODS, once: ONCE, forms: FORMS } = words;
export const LANE_ENDS = words.laneEnds;
/** The check itself touches nearly so much memory. */
const NOISE = 5_000_000;
const LINE = 98;
const FLAGS: Partial<Record<Status, string>> = words.flags;
const STAGES: Record<string, string> = words.stages;

/** Fills in one of the shared sentences. */
export function say(sentence: keyof typeof words.sentences, values: Record<string, string | number> = {}): string {
  return words.sentences[sentence].replace(/\{(\w+)\}/g, (_, name: string) => String(values[name]));
}

/** Spells out the characters that would be invisible, or would reorder a line. */
export function printable(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cs}\p{Bidi_Control}\ufffe\uffff]/gu, (char) => {
    return `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });
}

export function clip(text: string, limit: number): string {
  const chars = [...printable(text).replace(/\n/g, "\\n")];
  return chars.length <= limit ? chars.join("") : chars.slice(0, limit - 1).join("") + "…";
}

/** Joins each number to its unit with a space at which no line breaks. */
export function keepUnits(text: string): string {
  return text.replace(/(\d) (?=([kMGT]?B|s)\b)/g, "$1\u00a0");
}

export function grouped(number: number): string {
  return number.toLocaleString("en-US");
}

export function counted(number: number, noun: string): string {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function sizeText(size: number, estimated = false): string {
  let [value, unit] = [size, "B"];
  for (const larger of ["kB", "MB", "GB", "TB"]) {
    if (value < 999.5) break;
    [value, unit] = [value / 1000, larger];
  }
  return `${estimated ? "~" : ""}${value.toFixed(unit !== "B" && value < 99.95 ? 1 : 0)} ${unit}`;
}

export function memoryText(memory: number, workers: number): string {
  const size = sizeText(Math.max(memory, NOISE) * workers);
  return keepUnits(memory < NOISE ? say("little", { size }) : size);
}

export function secondsText(seconds: number): string {
  return keepUnits(seconds < 0.095 ? say("moment") : `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`);
}

export function verdict(report: Report): Verdict {
  const here = report.findings.filter((finding) => !finding.elsewhere);
  if (here.some((finding) => finding.severity === "error")) return "fails";
  if (!report.ok || (!here.length && (!report.crossings.length || report.silenced))) return "unchecked";
  return here.length || failingDestinations(report).length ? "warns" : "ok";
}

/** Where an inspected object cannot go, although the report has no finding. */
function failingDestinations(report: Report): string[] {
  return report.findings.length ? [] : destinationsWith(report, "fails");
}

function destinationsWith(report: Report, wanted: Verdict): string[] {
  return report.destinations.filter((place) => place.verdict === wanted).map(({ target }) => target);
}

export function isQuiet(report: Report): boolean {
  return report.ok && !report.inspection && !report.verbose && report.findings.every((finding) => finding.elsewhere);
}

export function headline(report: Report): string {
  return answer(report) + (report.silenced ? ` (${say("silenced", { count: report.silenced })})` : "");
}

/** A finding that an earlier release has saved has no headline of its own. */
function headlineOf({ headline, rule, stage }: Finding): string {
  if (headline) return headline;
  const earlier: Record<string, string | undefined> = words.headlinesOfEarlierReleases;
  return earlier[rule] ?? earlier[stage] ?? words.headlinesOfEarlierReleases.default;
}

function answer(report: Report): string {
  const here = report.findings.filter((finding) => !finding.elsewhere);
  const errors = here.filter((finding) => finding.severity === "error").length;
  const warnings = counted(here.length - errors, "warning");
  const values = { problems: counted(errors, "problem"), warnings };
  const [worst] = here;
  if (worst && errors) {
    return say(here.length > errors ? "failsAndWarns" : "fails", { ...values, headline: headlineOf(worst) });
  }
  if (!report.ok) return say(here.length ? "unfinishedAndWarns" : "unfinished", values);
  const observed = here.find((finding) => finding.stage === "run");
  if (observed) return say("warnsOfWorkers", { ...values, headline: headlineOf(observed) });
  if (here.length) return say("warns", values);
  if (report.silenced) return say("onlySilenced");
  const [failing, working] = [failingDestinations(report).join(", "), destinationsWith(report, "ok").join(", ")];
  if (failing) return say(working ? "failsWithSome" : "failsWith", { failing, working });
  if (!report.crossings.length) return say("nothingSent");
  return say(report.crossings.every(({ action }) => ["inherit", "none"].includes(action)) ? "worksHere" : "fine");
}

export function crossingText(crossing: Crossing): string {
  const parts = [crossing.summary.replace(/\.+$/, "") || crossing.target];
  if (crossing.size) parts.push(sizeText(crossing.size, crossing.estimated));
  const call = `${crossing.label}: ${parts.join(", ")}`;
  return crossing.times > 1 ? say("times", { call, count: grouped(crossing.times) }) : call;
}

export function elsewhereText(report: Report): string {
  const [first, ...others] = report.findings.filter((finding) => finding.elsewhere);
  if (!first) return "";
  const name = clip(first.path || first.name || first.type, 60);
  const more = others.length ? say("others", { count: others.length }) : "";
  return say("elsewhere", { first: name, others: more });
}

/** After a comparison, the line gives its outcome, with the details if they fit. */
export function quietText(report: Report): string {
  const count = shownUnchecked(report).length;
  const rest = [count ? say("uncheckedCount", { count }) : "", elsewhereText(report)];
  const line = (...parts: string[]) => [headline(report), ...parts, ...rest].filter(Boolean).join(" · ");
  const compared = report.compared?.replace(/\.$/, "") ?? "";
  const comparison = report.comparison ?? (report.verified.length ? "verified" : null);
  if (comparison) {
    const outcome = words.comparisons[comparison];
    const whole = line(compared.startsWith(outcome) ? compared : [outcome, compared].filter(Boolean).join(": "));
    return whole.length <= LINE ? whole : line(outcome);
  }
  const [first, second] = report.crossings;
  let calls = first ? crossingText(first) : "";
  if (second) {
    const labels = [...new Set(report.crossings.map(({ label }) => label))];
    calls = `${counted(report.crossings.length, "call")}: ${clip(labels.join(", "), 80)}`;
  }
  return line(calls, report.watched?.replace(/\.$/, "") ?? "", compared);
}

export function findingTitle(finding: Finding): string {
  return finding.title || finding.rule.replace(/-/g, " ").replace(/^./, (first) => first.toUpperCase());
}

/** In a path, it stands for a step that has no code. A path from a local variable is not exact, but has none. */
const PLACEHOLDER = /…|(?<!')</;

export function findingFacts(finding: Finding): string[] {
  const name = finding.name === finding.path ? "" : finding.name;
  const facts = [name || finding.type, STAGES[finding.stage] ?? finding.stage];
  if (finding.count > 1) facts.push(say("alike", { count: grouped(finding.count) }));
  if (finding.ranks.length) facts.push(`rank${finding.ranks.length > 1 ? "s" : ""} ${finding.ranks.join(", ")}`);
  if (!finding.exact && PLACEHOLDER.test(finding.path)) facts.push(say("approximate"));
  return facts.filter(Boolean);
}

/** A finding's fixes, with the one that the repair takes first. One that only repeats the advice is left out. */
export function findingFixes({ fixes, advice }: Finding, index: number, repair: Repair | null): Fix[] {
  const taken = repair?.fix_ids?.[repair.covers.indexOf(index)];
  const rank = (fix: Fix) => (taken && fix.id === taken ? 0 : 1);
  const shown = fixes.filter((fix) => fix.safety !== "advice" || fix.note !== advice || fix.snippet);
  return shown.sort((one, other) => rank(one) - rank(other));
}

/** Whether a repair's note says that its results will not be compared, or may not be. */
export function isAboutComparing(note: string): boolean {
  return Object.values(words.warningsOfRepair).some((start) => note.startsWith(start));
}

/** Such as "#1, #3", for the findings with these indices. */
export function numbered(indices: number[]): string {
  return indices.map((index) => `#${index + 1}`).join(", ");
}

/** What the repair may change, a line for each finding. */
export function repairNotes(report: Report, repair: Repair): string[] {
  const noteOf = (index: number) => {
    const finding = report.findings[index];
    return (finding && findingFixes(finding, index, repair)[0]?.note) ?? "";
  };
  const byFinding = new Map<string, string[]>();
  for (const note of repair.notes.filter((note) => !isAboutComparing(note))) {
    const numbers = numbered(repair.covers.filter((index) => noteOf(index).includes(note)));
    const label = numbers && `${numbers}: `;
    byFinding.set(label, [...(byFinding.get(label) ?? []), note]);
  }
  return [...byFinding].map(([label, notes]) => label + notes.join(" "));
}

export function shownUnchecked(report: Report): Report["unchecked"] {
  return report.unchecked.filter((item) => report.verbose || !item.follows_finding);
}

export function findingDetails(finding: Finding): [string, string][] {
  const inside = finding.deepest_path === finding.path ? "" : finding.deepest_path;
  return [
    [words.details.error, finding.detail],
    [words.details.raised, inside && finding.deepest_type ? `${inside} (${finding.deepest_type})` : inside],
    [words.details.variable, finding.variable === finding.path ? "" : finding.variable],
    [words.details.defined, finding.defined_at],
    [words.details.also, finding.more_paths.join("\n")],
  ];
}

export function nodeFacts(node: GraphNode): string {
  const facts = node.detail ? [printable(node.detail)] : [];
  if (node.length !== null && node.status !== "more") facts.push(counted(node.length, "item"));
  // A culprit is measured with a placeholder where pickling failed, so a small size says nothing.
  if (node.size && (node.inside || !FLAGS[node.status] || node.size >= 1000)) {
    facts.push(sizeText(node.size, node.estimated));
  }
  if (node.shared && !node.findings.length) facts.push(say("shared"));
  return facts.join(", ");
}

/** Says in words what a node's colour says, with the numbers of its findings. */
export function nodeFlag(node: GraphNode): string {
  const flag = FLAGS[node.status];
  const numbers = numbered(node.findings.slice(0, 3));
  return flag && numbers ? say("seeFindings", { flag, numbers }) : (flag ?? "");
}
