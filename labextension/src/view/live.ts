/** Adds what the kernel has read to the graph on the screen. The saved report stays as it is. */
import { useRef, useState } from "preact/hooks";
import { type Answer, type Host, type Question, type Route, messageOf } from "./host";
import type { Edge, GraphNode, Report } from "./report";
import { grouped } from "./words";

type Graph = Report["graph"];
const PATIENCE_MS = 1200;
const BUSY = "The kernel is busy. This follows when it is free.";

export function edgesAt(graph: Graph, source: number): Map<number, Edge> {
  const placed = graph.edges.filter((edge) => edge.source === source && typeof edge.position === "number");
  return new Map(placed.map((edge) => [edge.position ?? 0, edge]));
}

export function nodeAt(report: Report, graph: Graph, [crossing = 0, ...positions]: Route): number | undefined {
  const root = report.crossings[crossing]?.node ?? undefined;
  return positions.reduce((id, at) => (id === undefined ? id : edgesAt(graph, id).get(at)?.target), root);
}

function merged(report: Report, before: Graph, { found }: Answer): Graph {
  const graph = { nodes: [...before.nodes], edges: [...before.edges] };
  const counts = new Map<number, number>();
  for (const { route, label, node, siblings } of found) {
    const [source, position = 0] = [nodeAt(report, graph, route.slice(0, -1)), route.at(-1)];
    if (source === undefined) continue;
    counts.set(source, siblings);
    const known = edgesAt(graph, source).get(position);
    // The snapshot leaves out keys, which may be the user's data.
    if (known?.label.startsWith("[#")) graph.edges[graph.edges.indexOf(known)] = { ...known, label };
    if (known) continue;
    graph.edges.push({ source, target: graph.nodes.length, label, shared: false, position });
    graph.nodes.push({ ...node, id: graph.nodes.length });
  }
  for (const [source, count] of counts) recount(graph, source, count, before.nodes.length);
  return graph;
}

/** Brings a node's "N more" up to date. The nodes from `firstNew` on have come out of it. */
function recount(graph: Graph, id: number, count: number, firstNew: number): void {
  const parent = graph.nodes[id];
  if (!parent) return;
  const children = graph.edges.flatMap(({ source, target, shared }) =>
    source === id && !shared ? (graph.nodes[target] ?? []) : [],
  );
  const old = children.find(({ status }) => status === "more");
  const taken = children.reduce((sum, child) => sum + (child.id >= firstNew ? (child.size ?? 0) : 0), 0);
  const [length, size] = [count - edgesAt(graph, id).size, (old ?? parent).size];
  const more: GraphNode = {
    ...parent,
    id: old?.id ?? graph.nodes.length,
    status: "more",
    label: `${grouped(length)} more`,
    length,
    size: size && Math.max(size - taken, 0),
    estimated: true,
    findings: [],
  };
  graph.nodes[id] = { ...parent, truncated: false };
  graph.nodes[more.id] = more;
  if (!old) graph.edges.push({ source: id, target: more.id, label: "", shared: false });
}

export function useLiveGraph(report: Report, host?: Host) {
  const latest = useRef(report.graph);
  const [graph, setGraph] = useState(report.graph);
  const [remark, setRemark] = useState("");
  const [failed, setFailed] = useState(false);
  const explore = host?.explore;

  async function ask(question: Question): Promise<{ answer: Answer; graph: Graph } | undefined> {
    const timer = setTimeout(() => setRemark("query" in question ? "Waiting for the kernel…" : BUSY), PATIENCE_MS);
    try {
      const answer = await explore?.(question);
      if (!answer) return undefined;
      setGraph((latest.current = merged(report, latest.current, answer)));
      setRemark(answer.remark ?? "");
      setFailed(false);
      return { answer, graph: latest.current };
    } catch (error) {
      setRemark(messageOf(error));
      setFailed(true);
      return undefined;
    } finally {
      clearTimeout(timer);
    }
  }

  return { graph, remark, failed, ask: explore && ask };
}
