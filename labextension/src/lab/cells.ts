/** Finds, edits and runs the cells that a report speaks of. */
import type { Cell, CodeCell } from "@jupyterlab/cells";
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { sha256 } from "@noble/hashes/sha2";
import { bytesToHex } from "@noble/hashes/utils";
import { Refusal } from "../view/host";
import type { Edits } from "../view/report";
import { untilKernelAccepts } from "./kernel";

export function codeCells(panel: NotebookPanel): CodeCell[] {
  return panel.content.widgets.filter((cell): cell is CodeCell => cell.model.type === "code");
}

export function sourceOf(cell: Cell): string {
  return cell.model.sharedModel.getSource();
}

export function promptOf(cell: CodeCell): string {
  return `[${cell.model.executionCount ?? " "}]`;
}

/** The first line that says what a cell does. */
export function excerptOf(cell: Cell): string {
  const lines = sourceOf(cell).split("\n");
  return (lines.find((line) => /^(?!%%|#|import |from |%load_ext)\S/.test(line)) ?? lines[0] ?? "").trim();
}

// Not `crypto.subtle`, which is missing where the server is reached over plain HTTP.
function digest(source: string): string {
  return bytesToHex(sha256(source.trim()));
}

/** The digest that a cell's source must still have; empty if the report does not say. */
function expectedDigest(edits: Edits, id: string): string {
  const before = edits.cells.find((edit) => edit.id === id)?.before;
  if (before !== undefined) return digest(before);
  return edits.steps.find((step) => step.id === id)?.digest || (/^sha256:(.*)/.exec(id)?.[1] ?? "");
}

/** By id; else, as for a cell that ran before the kernel was watching, by its source. */
export function findCell(panel: NotebookPanel, edits: Edits, id: string): CodeCell | undefined {
  const cells = codeCells(panel);
  const known = cells.find((cell) => cell.model.id === id);
  if (known) return known;
  const wanted = expectedDigest(edits, id);
  const count = edits.steps.find((step) => step.id === id)?.execution_count;
  const same = cells.filter((cell) => digest(sourceOf(cell)) === wanted);
  const candidates = same.length > 1 ? same.filter((cell) => cell.model.executionCount === count) : same;
  return candidates.length === 1 ? candidates[0] : undefined;
}

/** The cell, provided that it is as the check saw it. */
export function unchangedCell(panel: NotebookPanel, edits: Edits, id: string): CodeCell {
  const cell = findCell(panel, edits, id);
  const wanted = expectedDigest(edits, id);
  if (cell && (!wanted || digest(sourceOf(cell)) === wanted)) return cell;
  const count = cell?.model.executionCount ?? edits.steps.find((step) => step.id === id)?.execution_count;
  const name = count ? `Cell [${count}]` : "A cell that this repair needs";
  const fate = cell ? "has changed" : "has changed or was removed";
  throw new Refusal(`${name} ${fate} since the check, so nothing was applied. Run it, then run the check again.`);
}

export function requireEditable(cell: CodeCell): void {
  if (cell.readOnly || cell.model.getMetadata("editable") === false) {
    throw new Refusal(`Cell ${promptOf(cell)} is read-only, so nothing was changed.`);
  }
}

/** Replaces a cell's source as one step of its own undo history. */
export function setSource(cell: Cell, source: string): void {
  const shared = cell.model.sharedModel;
  const history = (shared as { undoManager?: { stopCapturing(): void } | null }).undoManager;
  history?.stopCapturing();
  shared.updateSource(0, shared.getSource().length, source);
  history?.stopCapturing();
}

/** Runs cells one after another, and returns the first that fails. */
export async function runInOrder(panel: NotebookPanel, cells: CodeCell[]): Promise<CodeCell | undefined> {
  for (const cell of cells) {
    if (panel.sessionContext.session?.kernel) await untilKernelAccepts(panel);
    if (cell.isDisposed || !(await NotebookActions.runCells(panel.content, [cell], panel.sessionContext))) return cell;
  }
  return undefined;
}

/** The name of the error with which a cell last ended, if it did. */
export function errorOf(cell: CodeCell): string | undefined {
  const error = cell.model.outputs.toJSON().find((output) => output.output_type === "error");
  return error?.ename as string | undefined;
}

/** Like `runInOrder`, but goes on past a cell that is meant to fail, or that failed before. */
export async function runPastKnownErrors(panel: NotebookPanel, cells: CodeCell[]): Promise<CodeCell | undefined> {
  for (const cell of cells) {
    const tags = (cell.model.getMetadata("tags") ?? []) as string[];
    const expected = tags.includes("raises-exception") || errorOf(cell) !== undefined;
    if ((await runInOrder(panel, [cell])) && !expected && errorOf(cell) !== "PickleCheckError") return cell;
  }
  return undefined;
}

export function insertCell(panel: NotebookPanel, index: number, source: string): CodeCell {
  panel.model?.sharedModel.insertCell(index, { cell_type: "code", source, metadata: { trusted: true } });
  return panel.content.widgets[index] as CodeCell;
}
