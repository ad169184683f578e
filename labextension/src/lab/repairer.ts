/** Applies repairs to one notebook, and takes them back. */
import type { CodeCell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { Refusal, messageOf } from "../view/host";
import { type Edits, type FileEdit, cellsToRun } from "../view/report";
import { counted } from "../view/words";
import { RepairBar } from "./bar";
import { codeCells, errorOf, promptOf, requireEditable, runInOrder, setSource, sourceOf, unchangedCell } from "./cells";
import type { Documents } from "./documents";
import { callBridge } from "./kernel";

/** What the kernel says once it has applied a repair. */
interface Outcome {
  token: string;
  receipt: unknown;
  verified: boolean;
  compared: string;
}

/** All that Undo needs. Cells are held by id, since moving one replaces its widget. */
interface Applied extends Outcome {
  cells: { id: string; before: string; after: string }[];
  files: FileEdit[];
  reload: string[];
  summary: string;
  /** The output that offered the repair, which the rerun replaces. */
  report?: { id: string; source: string; outputs: ReturnType<CodeCell["model"]["outputs"]["toJSON"]> };
}

/** The cell that shows a report, if running it makes a fresh one. */
export function recheckCell(home: CodeCell | undefined): CodeCell | undefined {
  return home && /^\s*%%?picklecheck\b(?![ \t]+(on|off)\b)/m.test(sourceOf(home)) ? home : undefined;
}

export class Repairer {
  private readonly history: Applied[] = [];
  private readonly bar: RepairBar;
  private busy = false;

  constructor(
    private readonly panel: NotebookPanel,
    private readonly documents: Documents,
  ) {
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
      const outcome = await this.askKernel(edits, origin);
      // The kernel may have kept us waiting, and the user may have typed meanwhile.
      let resolved;
      try {
        resolved = this.resolve(edits, home);
      } catch (error) {
        await callBridge(this.panel, "undo", outcome);
        throw error;
      }
      const cells = resolved.changes.map(({ cell, after }) => {
        const before = sourceOf(cell);
        setSource(cell, after);
        return { id: cell.model.id, before, after };
      });
      const report = home && { id: home.model.id, source: sourceOf(home), outputs: home.model.outputs.toJSON() };
      const parts = [cells.length ? counted(cells.length, "cell") : "", ...edits.files.map(({ path }) => path)];
      const summary = parts.filter(Boolean).join(", ");
      const applied = { ...outcome, cells, files: edits.files, reload: edits.reload, summary, report };
      this.documents.reload(edits.files);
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
      const { token, receipt, reload } = applied;
      const whose = { notebook: this.panel.context.path.split("/").at(-1), others: this.documents.neighbours };
      const remark = (await callBridge(this.panel, "undo", { token, receipt, reload, ...whose })) as string;
      this.documents.reload(applied.files);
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
      this.bar.say(`Repair undone: took back the changes to ${applied.summary}, and to the kernel. ${remark}`, {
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

  /** Shows what the kernel is at, for as long as it takes. */
  private async askKernel(edits: Edits, origin: string): Promise<Outcome> {
    const since = Date.now();
    const waiting = this.panel.sessionContext.session?.kernel?.status === "busy";
    const doing = waiting
      ? "The kernel is busy. The repair follows when it is free"
      : "Comparing what a worker gets with what the notebook holds";
    const say = () => this.bar.say(`${doing}… (${Math.round((Date.now() - since) / 1000)} s)`);
    const timer = setInterval(say, 500);
    say();
    try {
      return (await callBridge(this.panel, "repair", { origin, edits })) as Outcome;
    } finally {
      clearInterval(timer);
      this.bar.say("Nothing was changed.", { undo: this.history.length > 0, trouble: true });
    }
  }

  private undoable({ cells, files }: Applied): void {
    this.documents.requireSaved(files);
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
    this.documents.requireSaved(edits.files);
    const runs = cellsToRun(edits).map((id) => unchangedCell(this.panel, edits, id));
    const recheck = recheckCell(home);
    if (recheck && !runs.includes(recheck)) runs.push(recheck);
    return { changes, runs };
  }

  private async rerun({ summary, verified, compared }: Applied, runs: CodeCell[]): Promise<void> {
    const done = `Repair applied to ${summary}.`;
    const proof = verified ? `Verified. ${compared}` : compared;
    this.bar.say(`${done} Running ${counted(runs.length, "cell")}…`);
    try {
      const failed = await runInOrder(this.panel, runs);
      const last = failed ?? runs.at(-1);
      if (last && !last.isDisposed) void this.panel.content.scrollToCell(last, "auto").catch(() => undefined);
      if (!failed) {
        this.bar.say(`${done} Ran ${counted(runs.length, "cell")} without error. ${proof}`, { undo: true });
      } else if (failed.isDisposed) {
        this.bar.say(`${done} The rerun stopped.`, { undo: true, trouble: true });
      } else if (errorOf(failed) === "PickleCheckError") {
        await runInOrder(this.panel, runs.slice(runs.indexOf(failed) + 1).filter(recheckCell));
        this.bar.say(`${done} The check has more findings; see its report.`, { undo: true });
      } else {
        this.bar.say(`${done} Cell ${promptOf(failed)} stopped with an error.`, { undo: true, trouble: true });
      }
    } catch (error) {
      this.bar.say(`${done} The rerun stopped. ${messageOf(error)}`, { undo: true, trouble: true });
    }
  }
}
