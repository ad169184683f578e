/** The findings, worst first. */
import { useState } from "preact/hooks";
import type { Host } from "./host";
import { Disclosure, Facts, Prose } from "./parts";
import { FixRow } from "./Repair";
import { type Finding, type Report, hasEdits } from "./report";
import { elsewhereText, findingDetails, findingFacts, findingTitle, isQuiet, printable } from "./words";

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
  const [all, setAll] = useState(false);
  const numbered = [...report.findings.entries()];
  const here = numbered.filter(([, finding]) => !finding.elsewhere);
  const elsewhere = numbered.filter(([, finding]) => finding.elsewhere);
  const shown = here.filter(
    ([index], at) => all || at < FIRST || here.length === FIRST + 1 || selected.includes(index),
  );
  const cards = (list: [number, Finding][]) =>
    list.map(([index, finding]) => <Card key={index} index={index} finding={finding} {...props} />);
  if (!numbered.length) return null;
  return (
    <section class="findings" aria-label="Findings">
      {cards(shown)}
      {shown.length < here.length && <button onClick={() => setAll(true)}>Show all {here.length} findings</button>}
      {isQuiet(report)
        ? cards(elsewhere)
        : elsewhere.length > 0 && (
            <Disclosure
              summary={<Prose text={elsewhereText(report)} />}
              open={elsewhere.some(([index]) => selected.includes(index))}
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
  const call = report.crossings.length > 1 ? report.crossings[finding.crossing]?.label : undefined;
  const repairable = finding.fixes.some(hasEdits);
  const advice = finding.advice && (
    <p>
      <Prose text={finding.advice} />
    </p>
  );
  return (
    <article class={`finding ${finding.severity === "error" ? "fails" : "warns"}`} aria-current={current}>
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
      <p>
        <Prose text={finding.message} />
      </p>
      {!repairable && advice}
      {finding.fixes.map((fix, position) => (
        <FixRow fix={fix} open={!position && !index} advice={finding.advice} host={host} />
      ))}
      {((repairable && advice) || details.some(([, value]) => value)) && (
        <Disclosure summary="Details">
          {repairable && advice}
          <Facts rows={details} />
        </Disclosure>
      )}
    </article>
  );
}
