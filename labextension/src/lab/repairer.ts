/** Applies repairs to one notebook, and takes them back. */
import type { CodeCell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { Refusal, messageOf } from "../view/host";
import type { Edits } from "../view/report";
import { counted } from "../view/words";
import { RepairBar } from "./bar";
import { codeCells, promptOf, requireEditable, runInOrder, setSource, sourceOf, unchangedCell } from "./cells";
import { callBridge } from "./kernel";

/** All that Undo needs. Cells are held by id, since moving one replaces its widget. */
interface Applied {
  cells: { id: string; before: string; after: string }[];
  receipt: unknown;
  reload: string[];
  summary: string;
  /** The output that offered the repair, which the rerun replaces. */
  report?: { id: string; source: string; outputs: ReturnType<CodeCell["model"]["outputs"]["toJSON"]> };
}

/** The cell that shows a report, if running it makes a fresh one. */
export function recheckCell(home: CodeCell | undefined): CodeCell | undefined {
  return home && /^\s*%%?picklecheck\b[ \t]*\S|^\s*%%picklecheck/m.test(sourceOf(home)) ? home : undefined;
}

export class Repairer {
  private readonly history: Applied[] = [];
  private readonly bar: RepairBar;
  private busy = false;

  constructor(private readonly panel: NotebookPanel) {
    this.bar = new RepairBar(panel, () => void this.undo());
  }

  get canUndo(): boolean {
    return this.history.length > 0 && !this.busy;
  }

  /** Throws if nothing was changed. What goes wrong after that is told in the bar, next to Undo. */
  async apply(edits: Edits, origin: string, home: CodeCell | undefined): Promise<void> {
    if (this.busy) throw new Refusal("Another repair is still running in this notebook.");
    this.busy = true;
    try {
      this.resolve(edits, home);
      const receipt = await callBridge(this.panel, "apply", { origin, files: edits.files });
      // The kernel may have kept us waiting, and the user may have typed meanwhile.
      let resolved;
      try {
        resolved = this.resolve(edits, home);
      } catch (error) {
        if (receipt) await callBridge(this.panel, "undo", { receipt });
        throw error;
      }
      const cells = resolved.changes.map(({ cell, after }) => {
        const before = sourceOf(cell);
        setSource(cell, after);
        return { id: cell.model.id, before, after };
      });
      const report = home && { id: home.model.id, source: sourceOf(home), outputs: home.model.outputs.toJSON() };
      const parts = [cells.length ? counted(cells.length, "cell") : "", ...edits.files.map(({ path }) => path)];
      const applied = { cells, receipt, reload: edits.reload, summary: parts.filter(Boolean).join(", "), report };
      this.history.push(applied);
      await this.rerun(applied, resolved.runs);
    } finally {
      this.busy = false;
    }
  }

  async undo(): Promise<void> {
    const applied = this.history.at(-1);
    if (!applied || this.busy) return;
    this.busy = true;
    try {
      this.undoable(applied);
      this.bar.say("Undoing the repair…");
      const { receipt, reload } = applied;
      const remark = receipt ? ((await callBridge(this.panel, "undo", { receipt, reload })) as string) : "";
      this.history.pop();
      const home = this.cellById(applied.report?.id);
      const homeUntouched = home && sourceOf(home) === applied.report?.source;
      for (const { id, before, after } of applied.cells) {
        const cell = this.cellById(id);
        if (cell && sourceOf(cell) === after) setSource(cell, before);
      }
      if (homeUntouched && applied.report) {
        home.model.outputs.clear();
        home.model.trusted = true;
        for (const output of applied.report.outputs) home.model.outputs.add(output);
      }
      const kernel = "The kernel keeps the repaired objects until you run those cells again.";
      this.bar.say(`Repair undone: took back the changes to ${applied.summary}. ${remark || kernel}`, {
        undo: this.history.length > 0,
      });
    } catch (error) {
      this.bar.say(`Nothing was undone. ${messageOf(error)}`, { undo: true, trouble: true });
    } finally {
      this.busy = false;
    }
  }

  private cellById(id: string | undefined): CodeCell | undefined {
    return codeCells(this.panel).find((cell) => cell.model.id === id);
  }

  private undoable({ cells }: Applied): void {
    for (const { id, before, after } of cells) {
      const cell = this.cellById(id);
      if (!cell) throw new Refusal("A repaired cell has been removed.");
      if (![before, after].includes(sourceOf(cell))) {
        throw new Refusal(`Cell ${promptOf(cell)} has changed since the repair, and Undo would lose that edit.`);
      }
    }
  }

  private resolve(edits: Edits, home: CodeCell | undefined) {
    const changes = edits.cells.map(({ id, after }) => ({ cell: unchangedCell(this.panel, edits, id), after }));
    for (const { cell } of changes) requireEditable(cell);
    const runs = edits.rerun.map((id) => unchangedCell(this.panel, edits, id));
    const recheck = recheckCell(home);
    if (recheck && !runs.includes(recheck)) runs.push(recheck);
    return { changes, runs };
  }

  private async rerun({ summary, reload }: Applied, runs: CodeCell[]): Promise<void> {
    const done = `Repair applied to ${summary}.`;
    this.bar.say(`${done} Running ${counted(runs.length, "cell")}…`);
    try {
      await callBridge(this.panel, "reload", { reload });
      const failed = await runInOrder(this.panel, runs);
      const last = failed ?? runs.at(-1);
      if (last && !last.isDisposed) void this.panel.content.scrollToCell(last, "auto").catch(() => undefined);
      const stopped =
        failed && !failed.isDisposed ? `Cell ${promptOf(failed)} stopped with an error.` : "The rerun stopped.";
      const outcome = failed ? stopped : `Ran ${counted(runs.length, "cell")} without error.`;
      this.bar.say(`${done} ${outcome}`, { undo: true, trouble: !!failed });
    } catch (error) {
      this.bar.say(`${done} The rerun stopped. ${messageOf(error)}`, { undo: true, trouble: true });
    }
  }
}
