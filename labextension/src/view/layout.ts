/** Places the unfolded branches from left to right. */
import { hierarchy, tree as tidyTree } from "d3-hierarchy";
import type { Edge } from "./report";
import type { Branch } from "./tree";
import { clip, nodeFacts, nodeFlag } from "./words";

export const NODE_HEIGHT = 40;
export const BEND = 34;
const ROW = 50;
const FONTS = {
  name: "600 13px system-ui, sans-serif",
  facts: "600 11px system-ui, sans-serif",
  edge: "600 12px ui-monospace, Menlo, Consolas, monospace",
};

export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface Placed extends Box {
  branch: Branch;
  depth: number;
  parent?: Placed;
  name: string;
  facts: string;
  edge: string;
  /** The line from its parent. */
  line: string;
}

export interface Link {
  edge: Edge;
  line: string;
  text: string;
  x: number;
  y: number;
}

export interface Layout {
  /** By node id, in reading order. */
  placed: Map<number, Placed>;
  links: Link[];
  bounds: Box;
}

let ruler: CanvasRenderingContext2D | null | undefined;

function measure(text: string, font: keyof typeof FONTS): number {
  ruler ??= document.createElement("canvas").getContext("2d");
  if (!ruler) return text.length * 8;
  ruler.font = FONTS[font];
  return Math.ceil(ruler.measureText(text).width);
}

export function layOut(roots: Branch[], shared: Edge[]): Layout {
  const top = hierarchy({ children: roots } as Branch, (branch) => branch.children);
  const linked = new Set(shared.map(({ source }) => source));
  const tidy = tidyTree<Branch>()
    .nodeSize([ROW, 1])
    .separation((a, b) => (a.parent === b.parent ? 1 : 1.15) + (linked.has(a.data.node.id) ? 0.1 : 0));
  const placed = new Map<number, Placed>();
  const columns: { edge: number; node: number }[] = [];
  tidy(top).eachBefore(({ data: branch, depth: level, x: y, parent }) => {
    if (!level) return;
    const { node } = branch;
    const name = clip(node.label || node.type, 28);
    // Or else it would seem to have fewer children than it says.
    const elsewhere = branch.elsewhere && node.length ? `${branch.elsewhere} drawn elsewhere` : "";
    const facts = [nodeFlag(node), nodeFacts(node), elsewhere].filter(Boolean).join(" · ");
    const edge = clip(branch.label, 24);
    const width = Math.max(56, measure(name, "name"), measure(facts, "facts")) + 28;
    const depth = level - 1;
    const above = depth && parent ? placed.get(parent.data.node.id) : undefined;
    placed.set(node.id, {
      branch,
      depth,
      parent: above,
      name,
      facts,
      edge,
      line: "",
      x: 0,
      y,
      width,
      height: NODE_HEIGHT,
    });
    const column = (columns[depth] ??= { edge: 0, node: 0 });
    column.edge = Math.max(column.edge, measure(edge, "edge"));
    column.node = Math.max(column.node, width);
  });

  const starts: { edge: number; node: number }[] = [];
  let right = 0;
  for (const [depth, column] of columns.entries()) {
    const node = depth ? right + BEND + column.edge + 22 : 0;
    starts.push({ edge: right + 8, node });
    right = node + column.node;
  }
  for (const item of placed.values()) {
    const start = starts[item.depth] ?? { edge: 0, node: 0 };
    item.x = start.node;
    if (!item.parent) continue;
    const [from, to, bend] = [middle(item.parent), middle(item), start.edge + BEND / 2];
    const curve = `C${bend},${from} ${bend},${to} ${start.edge + BEND},${to}`;
    item.line = `M${item.parent.x + item.parent.width},${from}H${start.edge}${curve}H${item.x}`;
  }

  const links: Link[] = [];
  const lanes = new Map<number, number>();
  for (const edge of shared) {
    const [source, target] = [placed.get(edge.source), placed.get(edge.target)];
    const lane = lanes.get(edge.source) ?? 0;
    if (!source || !target || source.branch.waiting || lane >= 3) continue;
    lanes.set(edge.source, lane + 1);
    links.push(link(edge, source, target, lane, [...placed.values()]));
  }
  const labels = links.map(({ x, y, text }) => {
    const width = measure(text, "edge");
    return { x: x - width / 2, y: y - 12, width, height: 18 };
  });
  return { placed, links, bounds: around([...placed.values(), ...labels]) };
}

export function middle(box: Box): number {
  return box.y + box.height / 2;
}

/** A second way to an object: an arc beside the column if both stand in it, or else over or under the rest. */
function link(edge: Edge, source: Placed, target: Placed, lane: number, all: Placed[]): Link {
  const text = clip(edge.label, 24);
  if (source.depth === target.depth) {
    const [x1, y1, x2, y2] = [source.x + source.width, source.y + 31, target.x + target.width + 2, target.y + 9];
    const reach = Math.max(x1, x2) + 44 + lane * 16;
    const x = reach + measure(text, "edge") / 2 - 4;
    const y = (y1 + y2) / 2 + 4 + lane * 13;
    return { edge, text, x, y, line: `M${x1},${y1}C${reach},${y1} ${reach},${y2} ${x2},${y2}` };
  }
  const back = source.depth > target.depth;
  // An arrow that came out from behind the target's neighbour would seem to start there.
  const blocked = (direction: number) =>
    all.some(({ depth, y }) => depth === target.depth && Math.abs(y - target.y - direction * ROW) < ROW / 2);
  const under = blocked(-1) === blocked(1) ? back && source.y > target.y : blocked(-1);
  const side = (box: Box) => (under ? box.y + box.height + 1 : box.y - 1);
  const [x1, y1] = [source.x + (back ? 14 : source.width - 14), side(source)];
  const [x2, y2] = [target.x + target.width / 2, side(target)];
  const [x, reach] = [(x1 + x2) / 2, measure(text, "edge") / 2 + 8];
  const labelAt = (crest: number) => (y1 + y2) / 8 + crest * 0.75 + 4;
  const hidden = (y: number) =>
    all.some((box) => x + reach > box.x && x - reach < box.x + box.width && Math.abs(y - 4 - middle(box)) < 32);
  let crest = under ? Math.max(y1, y2) + 34 + lane * 20 : Math.min(y1, y2) - 34 - lane * 20;
  for (let tries = 0; tries < 8 && hidden(labelAt(crest)); tries++) crest += under ? 16 : -16;
  return { edge, text, x, y: labelAt(crest), line: `M${x1},${y1}C${x1},${crest} ${x2},${crest} ${x2},${y2}` };
}

export function around(boxes: Box[]): Box {
  if (!boxes.length) return { x: 0, y: 0, width: 1, height: 1 };
  const x = Math.min(...boxes.map((box) => box.x));
  const y = Math.min(...boxes.map((box) => box.y));
  const width = Math.max(...boxes.map((box) => box.x + box.width)) + 10 - x;
  return { x, y, width, height: Math.max(...boxes.map((box) => box.y + box.height)) - y };
}
