/** The stored report. `ipython_pickleviz/report/model.py` defines it and explains each field. */

export const SCHEMA = 1;
export const MIME_TYPE = "application/vnd.pickleviz.report+json";

export type Verdict = "ok" | "warns" | "fails" | "unchecked";
export type Safety = "safe" | "review" | "advice";
export type Status = "culprit" | "warning" | "path" | "ok" | "unchecked" | "more";

export interface CellEdit {
  id: string;
  before: string;
  after: string;
}

export interface FileEdit {
  path: string;
  base: string | null;
}

export interface RerunStep {
  id: string;
  digest: string;
  execution_count: number | null;
  caution: string;
}

export interface Live {
  /** The cells that Apply runs. */
  rerun: string[];
}

/** What a fix and the composed repair have in common. */
export interface Edits {
  cells: CellEdit[];
  files: FileEdit[];
  rerun: string[];
  steps: RerunStep[];
  reload: string[];
  safety: Safety;
  diff: string;
  live?: Live | null;
}

export interface Fix extends Edits {
  id?: string;
  title: string;
  note: string;
  snippet: string;
}

export interface Repair extends Edits {
  notes: string[];
  covers: number[];
  fix_ids?: string[];
}

export interface Batch {
  items: string;
  repeat: number | null;
}

export interface Lane {
  worker: number;
  epoch: number;
  batches: Batch[];
  more: number;
  end: "" | "died" | "raised" | "waits";
  last_item: string;
}

export interface Finding {
  rule: string;
  stage: string;
  severity: "error" | "warning";
  type: string;
  name: string;
  path: string;
  exact: boolean;
  message: string;
  count: number;
  more_paths: string[];
  fixes: Fix[];
  title: string;
  advice: string;
  detail: string;
  deepest_type: string;
  deepest_path: string;
  variable: string;
  defined_at: string;
  elsewhere: boolean;
  crossing: number;
  node: number | null;
  ranks: number[];
  headline?: string;
  lanes?: Lane[];
  source?: { place: string; text: string } | null;
}

export interface GraphNode {
  id: number;
  status: Status;
  label: string;
  type: string;
  path: string;
  exact: boolean;
  size: number | null;
  estimated: boolean;
  length: number | null;
  truncated: boolean;
  defined_at: string;
  findings: number[];
  detail?: string;
  shared?: boolean;
  ordered?: boolean;
  inside?: boolean;
}

export interface Edge {
  source: number;
  target: number;
  label: string;
  shared: boolean;
  position?: number | null;
}

export interface Share {
  path: string;
  size: number;
  percent: number | null;
  node: number | null;
  rest?: boolean;
  nested?: boolean;
  shared?: boolean;
  name?: string;
  type?: string;
  estimated?: boolean;
}

export interface Cost {
  method: "spawn" | "fork";
  memory: number;
  seconds: number;
  shared: number;
  mapped?: number;
}

export interface Crossing {
  label: string;
  action: string;
  target: string;
  verdict: Verdict;
  summary: string;
  workers: number;
  size: number | null;
  times: number;
  node: number | null;
  estimated?: boolean;
}

export interface Report {
  schema: number;
  ok: boolean;
  findings: Finding[];
  unchecked: { path: string; reason: string; follows_finding?: boolean }[];
  graph: { nodes: GraphNode[]; edges: Edge[] };
  repair: Repair | null;
  crossings: Crossing[];
  destinations: { target: string; verdict: Verdict; summary: string; advice?: string }[];
  verbose?: boolean;
  inspection: boolean;
  verified: string[];
  compared?: string;
  comparison?: "verified" | "same state" | "not compared" | null;
  abridged?: string;
  shares?: Share[];
  silenced?: number;
  watched?: string;
  remarks?: string[];
  costs?: Cost[];
  saving?: { path: string; rows: number; size: number; form: "array" | "table"; memory?: number } | null;
}

/** The report, or null if this release does not know its schema. */
export function readReport(value: unknown): Report | null {
  return (value as Partial<Report> | null)?.schema === SCHEMA ? (value as Report) : null;
}

/** The cells that Apply runs. Edits made by hand need all of `rerun`. */
export function cellsToRun(edits: Edits): string[] {
  return edits.live?.rerun ?? edits.rerun;
}

export function hasEdits(edits: Edits): boolean {
  return edits.cells.length + edits.files.length > 0;
}
