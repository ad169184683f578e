/** The snapshot as a forest, and which part of it is unfolded. */
import type { Edge, GraphNode, Report } from "./report";
import { grouped } from "./words";

export const PAGE = 10;
const MAX_OPEN_AT_FIRST = 60;

export type Tone = "fails" | "warns" | "unchecked" | "";
const TONES: [Tone, string][] = [
  ["unchecked", "unchecked"],
  ["warns", "warning"],
  ["fails", "culprit"],
];

/** A node as it is drawn. The "N more" of node `n` has the id `~n`. */
export interface Branch {
  node: GraphNode;
  label: string;
  tone: Tone;
  children: Branch[];
  /** Children in the snapshot that a click would bring out. */
  waiting: number;
  /** True if the kernel has children of it that are not here yet. */
  unread?: boolean;
  /** Children that are drawn under another holder. */
  elsewhere?: number;
}

export interface Folding {
  /** For each open node, how many of its healthy children show. */
  open: ReadonlyMap<number, number>;
  /** Nodes that show whatever page they are on, because the user went to them. */
  pinned: ReadonlySet<number>;
}

export class Tree {
  readonly nodes: GraphNode[];
  readonly roots: GraphNode[];
  readonly shared: Edge[] = [];
  private readonly above = new Map<number, Edge>();
  private readonly below = new Map<number, GraphNode[]>();
  private readonly tones = new Map<number, Tone>();

  /** `live` says that a kernel can be asked for more. */
  constructor(
    { nodes, edges }: Report["graph"],
    private readonly live = false,
  ) {
    this.nodes = nodes;
    for (const edge of edges) {
      const target = nodes[edge.target];
      if (!target || !nodes[edge.source]) continue;
      if (edge.shared || this.above.has(edge.target) || this.lineage(edge.source).includes(edge.target)) {
        this.shared.push(edge);
      } else {
        this.above.set(edge.target, edge);
        if (!this.below.has(edge.source)) this.below.set(edge.source, []);
        if (target.status !== "more" || target.length !== 0) this.children(edge.source).push(target);
      }
    }
    this.roots = nodes.filter(({ id }) => !this.above.has(id));
    for (const [tone, status] of TONES) {
      for (const node of nodes) {
        if (node.status === status && !node.inside) for (const id of this.lineage(node.id)) this.tones.set(id, tone);
      }
    }
    const rank = (node: GraphNode) => (this.tone(node.id) ? Number.MAX_SAFE_INTEGER : (node.size ?? 0));
    const place = ({ id }: GraphNode) => this.above.get(id)?.position ?? Number.MAX_SAFE_INTEGER;
    // Items of a sequence and the layers of a model keep their order; attributes and keys stand largest first.
    for (const [parent, children] of this.below) {
      const indexed = children.every(({ id, status }) => status === "more" || /^\[\d+\]$/.test(this.label(id)));
      children.sort((a, b) => (indexed || nodes[parent]?.ordered ? place(a) - place(b) : rank(b) - rank(a)));
    }
  }

  children(id: number): GraphNode[] {
    return this.below.get(id) ?? [];
  }

  parent(id: number): number | undefined {
    return id < 0 ? ~id : this.above.get(id)?.source;
  }

  label(id: number): string {
    return this.above.get(id)?.label ?? "";
  }

  /** The worst state at or below a node. */
  tone(id: number): Tone {
    return this.tones.get(id) ?? "";
  }

  /** The node, its parent, and so on up to the root. */
  lineage(id: number): number[] {
    const ids = [];
    for (let at: number | undefined = id; at !== undefined; at = this.parent(at)) ids.push(at);
    return ids;
  }

  /** The root and the positions that lead to a node, if a kernel can follow them. */
  route(id: number): { root: number; positions: number[] } | undefined {
    const [root = id, ...steps] = this.lineage(id).reverse();
    const positions = steps.map((step) => this.above.get(step)?.position);
    const known = positions.every((position) => typeof position === "number");
    return this.live && known && steps.length ? { root, positions } : undefined;
  }

  search(query: string): number[] {
    const wanted = query.trim().toLowerCase();
    if (!wanted) return [];
    const steps = dotted(`.${wanted}`);
    const trail = (id: number) => this.lineage(id).reduce((text, at) => `.${this.label(at)}${text}`, "");
    const matches = ({ id, label, type, path, status }: GraphNode) =>
      status !== "more" &&
      (path.toLowerCase().endsWith(wanted) ||
        (steps.length > 1 && [path, trail(id)].some((text) => dotted(`.${text}`).endsWith(steps))) ||
        [label, type, this.label(id)].some((text) => text.toLowerCase().includes(wanted)));
    return this.nodes.filter(matches).map(({ id }) => id);
  }

  /** The ways to findings are open, with some healthy siblings near the root. A healthy report opens its top levels. */
  firstFolding(healthy: boolean): Folding {
    const open = new Map<number, number>();
    const width = healthy ? 6 : 2;
    const queue = this.roots.map((node) => ({ node, depth: 0 }));
    for (const { node, depth } of queue) {
      const crowded = queue.length > MAX_OPEN_AT_FIRST;
      const leads = this.children(node.id).some(({ id }) => this.tone(id));
      if (!leads && (crowded || depth >= (healthy ? 2 : 1))) continue;
      open.set(node.id, crowded || depth >= 2 ? 0 : width);
      for (const child of this.shown(node.id, { open, pinned: new Set() })) {
        queue.push({ node: child, depth: depth + 1 });
      }
    }
    return { open, pinned: new Set() };
  }

  /** Opens one level more below everything that shows. */
  deepen(folding: Folding): Folding {
    const open = new Map(folding.open);
    for (const { node } of flatten(this.branches(folding))) {
      if (node.id >= 0 && !open.has(node.id)) open.set(node.id, 3);
    }
    return { ...folding, open };
  }

  /** The first positions of a node's children that are not here, from `start` on. */
  missing(id: number, start: number, count: number): number[] {
    const edges = [...this.shared, ...this.above.values()].filter(({ source }) => source === id);
    const known = new Set(edges.map(({ position }) => position));
    const positions = [];
    for (let at = start; positions.length < count; at++) if (!known.has(at)) positions.push(at);
    return positions;
  }

  /** Opens or closes a node; for an "N more", turns the page. */
  toggle(folding: Folding, id: number): Folding {
    const open = new Map(folding.open);
    if (id < 0) open.set(~id, (open.get(~id) ?? 0) + PAGE);
    else if (!open.delete(id)) open.set(id, PAGE);
    return { ...folding, open };
  }

  reveal(folding: Folding, id: number): Folding {
    if (flatten(this.branches(folding)).some(({ node }) => node.id === id)) return folding;
    const lineage = this.lineage(id);
    const open = new Map(folding.open);
    for (const ancestor of lineage.slice(1)) open.set(ancestor, open.get(ancestor) ?? 2);
    return { open, pinned: new Set([...folding.pinned, ...lineage]) };
  }

  branches(folding: Folding): Branch[] {
    const grow = (node: GraphNode): Branch => {
      const all = this.children(node.id);
      const elsewhere = this.shared.filter(({ source }) => source === node.id).length;
      const branch = { node, label: this.label(node.id), tone: this.tone(node.id), elsewhere };
      const reachable = this.route(node.id) !== undefined;
      if (!folding.open.has(node.id) || !all.length) {
        return { ...branch, children: [], waiting: all.length, unread: reachable && node.truncated };
      }
      const shown = this.shown(node.id, folding);
      const hidden = all.filter((child) => !shown.includes(child));
      return {
        ...branch,
        children: [...shown.map(grow), ...(hidden.length ? [more(node, hidden, reachable)] : [])],
        waiting: 0,
      };
    };
    return this.roots.map(grow);
  }

  private shown(id: number, { open, pinned }: Folding): GraphNode[] {
    const all = this.children(id);
    const real = all.filter(({ status }) => status !== "more");
    const paged = real.filter((child) => !this.tone(child.id));
    const count = open.get(id) ?? 0;
    const lastOne = paged.length === count + 1 && real.length === all.length; // "1 more" would save no room
    const hidden = new Set(lastOne ? [] : paged.slice(count));
    return real.filter((child) => pinned.has(child.id) || !hidden.has(child));
  }
}

/** `layer1[0].conv1` and `layer1.0.conv1` give the same. */
function dotted(path: string): string {
  return path
    .toLowerCase()
    .replace(/\[\s*(['"]?)(.*?)\1\s*\]/g, ".$2")
    .replace(/\.+/g, ".");
}

function more(parent: GraphNode, hidden: GraphNode[], reachable: boolean): Branch {
  const length = hidden.reduce((sum, node) => sum + (node.status === "more" ? (node.length ?? 1) : 1), 0);
  const node: GraphNode = {
    ...parent,
    id: ~parent.id,
    status: "more",
    label: `${grouped(length)} more`,
    type: "",
    size: hidden.reduce((sum, { size }) => sum + (size ?? 0), 0),
    estimated: hidden.some(({ estimated }) => estimated),
    length,
    truncated: hidden.some(({ status }) => status === "more"),
    defined_at: "",
    findings: [],
    detail: "",
    shared: false,
  };
  const waiting = hidden.filter(({ status }) => status !== "more").length;
  return { node, label: "", tone: "", children: [], waiting, unread: reachable && node.truncated };
}

/** Every branch, in reading order. */
export function flatten(branches: Branch[]): Branch[] {
  return branches.flatMap((branch) => [branch, ...flatten(branch.children)]);
}
