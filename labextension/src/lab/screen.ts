/** Tells the kernel which cells the notebook has, and in what order, so that repairs edit what is on screen. */
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { codeCells, sourceOf } from "./cells";
import { callBridge } from "./kernel";

/** The kernel answers in order, so this reaches it just before the cell does. */
export function reportScreen(panel: NotebookPanel): void {
  let told = "";
  const tell: Parameters<typeof NotebookActions.executionScheduled.connect>[0] = (_, { notebook }) => {
    const kernel = panel.sessionContext.session?.kernel;
    if (notebook !== panel.content || !kernel) return;
    const cells = codeCells(panel).map((cell) => [cell.model.id, sourceOf(cell)]);
    const state = JSON.stringify([kernel.id, cells]);
    if (state === told || !/picklecheck|ipython_pickleviz/.test(state)) return;
    told = state;
    // Without it, repairs follow the order in which cells ran.
    callBridge(panel, "screen", { cells }).catch(() => (told = ""));
  };
  NotebookActions.executionScheduled.connect(tell);
  panel.sessionContext.statusChanged.connect((_, status) => {
    if (status !== "idle" && status !== "busy") told = "";
  });
  panel.disposed.connect(() => NotebookActions.executionScheduled.disconnect(tell));
}
