/** The findings, worst first. */
import { useState } from "preact/hooks";
import type { Host } from "./host";
import { Lanes } from "./Lanes";
import { Disclosure, Facts, Prose } from "./parts";
import { FixRow } from "./Repair";
import { type Finding, type Report } from "./report";
import {
  elsewhereText,
  findingDetails,
  findingFacts,
  findingFixes,
  findingTitle,
  isQuiet,
  numbered,
  printable,
} from "./words";

const FIRST = 4;

interface Props {
  report: Report;
  /** Indices of the findings at the selected node. */
  selected: number[];
  onSelect: (index: number) => void;
  host?: Host;
}

export function Findings(props: Props) {
  const { report, selected } = props;
  const [all, setAll] = useState(!!report.verbose);
  const entries = [...report.findings.entries()];
  const here = entries.filter(([, finding]) => !finding.elsewhere);
  const elsewhere = entries.filter(([, finding]) => finding.elsewhere);
  const shown = here.filter(
    ([index], at) => all || at < FIRST || here.length === FIRST + 1 || selected.includes(index),
  );
  const cards = (list: [number, Finding][]) =>
    list.map(([index, finding]) => <Card key={index} index={index} finding={finding} {...props} />);
  if (!entries.length) return null;
  return (
    <section class="findings" aria-label="Findings">
      {cards(shown)}
      {shown.length < here.length && <button onClick={() => setAll(true)}>Show all {here.length} findings</button>}
      {isQuiet(report)
        ? cards(elsewhere)
        : elsewhere.length > 0 && (
            <Disclosure
              summary={<Prose text={`${elsewhereText(report)} (${numbered(elsewhere.map(([index]) => index))})`} />}
              open={report.verbose || elsewhere.some(([index]) => selected.includes(index))}
            >
              {cards(elsewhere)}
            </Disclosure>
          )}
    </section>
  );
}

function Card({ index, finding, report, selected, onSelect, host }: Props & { index: number; finding: Finding }) {
  const current = selected.includes(index);
  const details = findingDetails(finding);
  const call =
    new Set(report.crossings.map(({ label }) => label)).size > 1 && report.crossings[finding.crossing]?.label;
  const fixes = findingFixes(finding, index, report.repair);
  const repairable = !!report.repair?.covers.includes(index);
  const [best, ...others] = fixes;
  const open = !!report.verbose;
  const advice = finding.advice && (
    <p>
      <Prose text={finding.advice} />
    </p>
  );
  return (
    <article class={`finding ${finding.severity === "error" ? "fails" : "warns"}`} aria-current={current}>
      <div class="heading">
        <h4>
          <button
            id={`finding${index}`}
            class="title"
            aria-pressed={current}
            title="Show in the graph"
            onClick={() => onSelect(index)}
          >
            <span class="number">
              #{index + 1} {finding.severity}
            </span>
            <span>
              <Prose text={findingTitle(finding)} />
            </span>
          </button>
        </h4>
        <p>
          <code class="where">{printable(finding.path)}</code>{" "}
          <span class="muted">{printable([...findingFacts(finding), ...(call ? [call] : [])].join(" · "))}</span>
        </p>
      </div>
      {finding.source && (
        <p class="source">
          <span class="muted">{printable(finding.source.place)}</span> <code>{printable(finding.source.text)}</code>
        </p>
      )}
      <p class="message">
        <Prose text={finding.message} />
      </p>
      {!!finding.lanes?.length && <Lanes lanes={finding.lanes} />}
      {!repairable && advice}
      {best && <FixRow fix={best} open={open} advice={finding.advice} host={host} />}
      {((repairable && advice) || others.length > 0 || details.some(([, value]) => value)) && (
        <Disclosure summary={`Details${otherFixesText(others.length)}`} open={open}>
          <div class="more">
            {repairable && advice}
            <Facts rows={details} />
            {others.map((fix) => (
              <FixRow fix={fix} open={open} advice={finding.advice} host={host} />
            ))}
          </div>
        </Disclosure>
      )}
    </article>
  );
}

function otherFixesText(count: number): string {
  return count ? `, and ${count} other ${count > 1 ? "fixes" : "fix"}` : "";
}
