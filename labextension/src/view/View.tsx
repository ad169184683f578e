/** A whole report: the answer first, then the findings, then the graph. */
import { useMemo, useRef, useState } from "preact/hooks";
import { Findings } from "./Findings";
import { Graph } from "./Graph";
import type { Host } from "./host";
import { Inspector } from "./Inspector";
import { layOut } from "./layout";
import { NodeDetails } from "./NodeDetails";
import { Disclosure, Mark, Prose } from "./parts";
import { RepairBar } from "./Repair";
import { type Report, hasEdits } from "./report";
import { Tree, flatten } from "./tree";
import { crossingText, headline, isQuiet, printable, quietText, verdict, say } from "./words";

const MAX_CROSSINGS = 3;

interface Props {
  report: Report;
  host?: Host;
}

export function View({ report, host }: Props) {
  if (!isQuiet(report)) return <Body report={report} host={host} />;
  const line = (
    <>
      <Mark verdict={verdict(report)} /> <Prose text={quietText(report)} />
    </>
  );
  if (!report.crossings.length && !report.unchecked.length) return <p class="quiet">{line}</p>;
  return (
    <Disclosure class="quiet" summary={line}>
      <Body report={report} host={host} />
    </Disclosure>
  );
}

function Header({ report }: Props) {
  const lines = report.crossings.map((crossing) => (
    <p class="muted">
      {report.crossings.length > 1 && <Mark verdict={crossing.verdict} />} <Prose text={crossingText(crossing)} />
    </p>
  ));
  return (
    <header>
      <Mark verdict={verdict(report)} />
      <div class="grow">
        <h3>{headline(report)}</h3>
        {lines.length > MAX_CROSSINGS ? <Disclosure summary={`${lines.length} calls`}>{lines}</Disclosure> : lines}
        {report.verified.map((title) => (
          <p>
            <Mark verdict="ok" /> <Prose text={say("verified", { fixes: title })} />
          </p>
        ))}
        {report.compared && (
          <p class="muted">
            <Prose text={report.compared} />
          </p>
        )}
      </div>
    </header>
  );
}

function Body({ report, host }: Props) {
  const card = useRef<HTMLDivElement>(null);
  const tree = useMemo(() => new Tree(report.graph), [report]);
  const start = useMemo(() => tree.firstFolding(!tree.roots.some(({ id }) => tree.tone(id) === "fails")), [tree]);
  const [folding, setFolding] = useState(start);
  const [chosen, setChosen] = useState<number | null>(null);
  const layout = useMemo(() => layOut(tree.branches(folding), tree.shared), [tree, folding]);

  // A selected node that has been folded away hands the selection to its nearest ancestor in sight.
  const selected = chosen === null ? null : (tree.lineage(chosen).find((id) => layout.placed.has(id)) ?? null);
  const branch = selected === null ? undefined : layout.placed.get(selected)?.branch;
  const findings = [...report.findings.keys()].filter(
    (index) => branch && (report.findings[index]?.node === selected || branch.node.findings.includes(index)),
  );

  const select = (id: number | null) => {
    if (id !== null) setFolding((folding) => tree.reveal(folding, id));
    setChosen(id);
  };
  const toggle = (id: number) => {
    const next = tree.toggle(folding, id);
    const survives = flatten(tree.branches(next)).some(({ node }) => node.id === id);
    setFolding(next);
    setChosen(survives ? id : (tree.children(~id).at(-1)?.id ?? ~id));
  };
  const jump = (id: number | null) => {
    select(id);
    if (id !== null) card.current?.querySelector(".frame")?.scrollIntoView({ block: "nearest" });
  };
  const showFinding = (index: number) => card.current?.querySelector<HTMLElement>(`#finding${index}`)?.focus();

  return (
    <div class="report" ref={card}>
      <Header report={report} />
      {report.repair && hasEdits(report.repair) && (
        <RepairBar repair={report.repair} total={report.findings.length} host={host} />
      )}
      <Findings {...{ report, host }} selected={findings} onSelect={(at) => jump(report.findings[at]?.node ?? null)} />
      <Inspector report={report} tree={tree} onSelect={jump} />
      {tree.nodes.length > 0 && (
        <section class="graph" aria-label="Graph">
          <Graph
            {...{ tree, layout, selected }}
            first={report.findings[0]?.node ?? null}
            onSelect={select}
            onToggle={toggle}
            onDeepen={() => setFolding(tree.deepen(folding))}
            onReset={() => setFolding(start)}
          />
          {branch && (
            <NodeDetails
              key={selected}
              {...{ branch, tree, report, host }}
              onSelect={select}
              onShowFinding={showFinding}
            />
          )}
        </section>
      )}
      {(report.unchecked.length > 0 || report.abridged) && (
        <footer>
          {report.unchecked.map(({ path, reason }) => (
            <p>
              <Mark verdict="unchecked" /> Unchecked{path && " "}
              {path && <code>{printable(path)}</code>}: <Prose text={reason} />
            </p>
          ))}
          {report.abridged && (
            <p class="muted">
              <Prose text={report.abridged} />
            </p>
          )}
        </footer>
      )}
    </div>
  );
}
