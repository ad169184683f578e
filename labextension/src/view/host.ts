/** What the view may ask of the notebook around it. Without a host, it offers Copy in place of Apply. */
import type { Edits, GraphNode } from "./report";

/** The extension's style sheet has this id, by which the widget knows that it is not needed. */
export const EXTENSION_STYLE_ID = "pickleviz-extension";

export interface PlannedRun {
  /** The cell's prompt, such as "[3]". */
  prompt: string;
  /** Its first line of code. */
  excerpt: string;
  caution: string;
}

/** What the kernel has done, and what is left to the user. `session/handover.py` writes it. */
export interface Handover {
  done: string;
  todo: string;
  waiting: string;
  cells: [name: string, source: string][];
  undoable: boolean;
}

/** What a host offers that reaches the kernel alone, and can neither edit nor run a cell. No edits means all of them. */
export interface KernelOnly {
  /** True if an edited cell rewrites itself when it next runs; otherwise it must be pasted. */
  rewrites: boolean;
  handover(edits?: Edits): Handover | undefined;
  /** Calls the listener whenever a handover changes, until the function that it returns is called. */
  follow(listener: () => void): () => void;
  undo(edits?: Edits): Promise<void>;
}

/** A crossing's number, and then the position of each object among the children of the one before it. */
export type Route = number[];

export type Question = { route: Route; positions: number[] } | { query: string };

/** What the kernel has read from the live objects. `session/exploring.py` writes it. */
export interface Answer {
  found: { route: Route; label: string; node: GraphNode; siblings: number }[];
  hits?: Route[];
  more?: boolean;
  timedOut?: boolean;
  remark?: string;
}

export interface Host {
  kernelOnly?: KernelOnly;
  /** The cells that applying would run, in order. */
  plan(edits: Edits): PlannedRun[];
  apply(edits: Edits): Promise<void>;
  explore?: (question: Question) => Promise<Answer>;
  /** Runs a line of code in a new cell below the report. */
  runBelow?(code: string): Promise<void>;
}

/** A reason, in words for the user, why nothing was changed; perhaps with a way forward. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly remedy?: { label: string; run: () => Promise<void> },
  ) {
    super(message);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
