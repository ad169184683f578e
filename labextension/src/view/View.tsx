/** A whole report: the answer first, then the findings, then the graph. */
import { useMemo, useRef, useState } from "preact/hooks";
import { Findings } from "./Findings";
import { Graph } from "./Graph";
import type { Host } from "./host";
import { Inspector } from "./Inspector";
import { layOut } from "./layout";
import { edgesAt, nodeAt, useLiveGraph } from "./live";
import { NodeDetails } from "./NodeDetails";
import { Disclosure, Mark, Prose } from "./parts";
import { RepairBar } from "./Repair";
import { type Report, hasEdits } from "./report";
import { PAGE, Tree, flatten } from "./tree";
import { crossingText, headline, isQuiet, printable, quietText, shownUnchecked, verdict, say } from "./words";

const MAX_CROSSINGS = 3;

interface Props {
  report: Report;
  host?: Host;
}

export function View({ report, host }: Props) {
  if (!isQuiet(report)) return <Body report={report} host={host} />;
  return (
    <>
      <QuietLine report={report} host={host} />
      <Remarks report={report} />
    </>
  );
}

function QuietLine({ report, host }: Props) {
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

function Remarks({ report }: Props) {
  return (
    <>
      {report.remarks?.map((remark) => (
        <p>
          <Prose text={say("remark", { remark })} />
        </p>
      ))}
    </>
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
        {report.watched && (
          <p class="muted">
            <Prose text={report.watched} />
          </p>
        )}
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
        {!isQuiet(report) && <Remarks report={report} />}
      </div>
    </header>
  );
}

function Body({ report, host }: Props) {
  const unchecked = shownUnchecked(report);
  const card = useRef<HTMLDivElement>(null);
  const { graph, remark, failed, ask } = useLiveGraph(report, host);
  const tree = useMemo(() => new Tree(graph, !!ask), [graph]);
  const start = useMemo(() => tree.firstFolding(!tree.roots.some(({ id }) => tree.tone(id) === "fails")), [report]);
  const [folding, setFolding] = useState(start);
  const cursors = useRef(new Map<number, number>());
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
  /** Reads children from the live object, and shows them. `going` selects the one at `from`. */
  const read = async (id: number, from: number, going = false) => {
    const way = tree.route(id);
    if (!way) return;
    const crossing = report.crossings.findIndex(({ node }) => node === way.root);
    const positions = going ? [from] : tree.missing(id, from, PAGE);
    const reply = await ask?.({ route: [crossing, ...way.positions], positions });
    if (!reply) return;
    const edges = edgesAt(reply.graph, id);
    const added = positions.flatMap((position) => edges.get(position)?.target ?? []);
    setFolding(({ open, pinned }) => ({
      open: new Map(open).set(id, open.get(id) ?? (going ? 2 : 0)),
      pinned: new Set([...pinned, ...added]),
    }));
    setChosen((going || tree.children(id).length ? added.at(-1) : id) ?? id);
    // The next page goes on from here, and from the start again once it has passed the end.
    cursors.current.set(id, added.length < positions.length ? 0 : (positions.at(-1) ?? 0));
    if (!added.length && from && !going) await read(id, 0);
  };
  const search = async (query: string) => {
    const reply = await ask?.({ query });
    if (!reply) return undefined;
    const hits = (reply.answer.hits ?? []).flatMap((route) => nodeAt(report, reply.graph, route) ?? []);
    return { hits, more: !!reply.answer.more, whole: !reply.answer.remark, timedOut: !!reply.answer.timedOut };
  };
  const toggle = (id: number) => {
    const { waiting, unread } = layout.placed.get(id)?.branch ?? {};
    const owner = id < 0 ? ~id : id;
    if (unread && !waiting) {
      setChosen(id);
      void read(owner, cursors.current.get(owner) ?? 0);
      return;
    }
    const next = tree.toggle(folding, id);
    const survives = flatten(tree.branches(next)).some(({ node }) => node.id === id);
    setFolding(next);
    setChosen(survives ? id : (tree.children(~id).at(-1)?.id ?? ~id));
  };
  const jump = (id: number | null) => {
    select(id);
    if (id !== null) card.current?.querySelector(".frame")?.scrollIntoView({ block: "nearest" });
  };
  /** The details are drawn anew for each node, so a control in them that selects another would lose the focus. */
  const focusGraph = () => card.current?.querySelector<HTMLElement>(".frame")?.focus({ preventScroll: true });
  const showFinding = (index: number) => card.current?.querySelector<HTMLElement>(`#finding${index}`)?.focus();

  return (
    <div class="report" ref={card}>
      <Header report={report} />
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
            onReset={() => {
              cursors.current.clear();
              setFolding(start);
            }}
            onSearch={ask && search}
          />
          {remark && (
            <p class={failed ? "remark refusal" : "remark muted"} role="status">
              <Prose text={remark} />
            </p>
          )}
          {branch && (
            <NodeDetails
              key={selected}
              {...{ branch, tree, report, host }}
              offline={failed}
              onGoTo={(id, position) => {
                focusGraph();
                void read(id, position, true);
              }}
              onSelect={(id) => {
                focusGraph();
                select(id);
              }}
              onShowFinding={showFinding}
            />
          )}
        </section>
      )}
      {(unchecked.length > 0 || report.abridged) && (
        <footer>
          {unchecked.map(({ path, reason }) => (
            <p>
              <Mark verdict="unchecked" /> {say("unchecked")}
              {path && " "}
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
      {report.repair && hasEdits(report.repair) && <RepairBar repair={report.repair} report={report} host={host} />}
    </div>
  );
}
