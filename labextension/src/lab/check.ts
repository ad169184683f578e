/** "Check pickling in this cell". */
import type { CodeCell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { codeCells, insertCell, requireEditable, runInOrder, setSource, sourceOf } from "./cells";
import { callBridge } from "./kernel";

const LOAD = "%load_ext ipython_pickleviz";

/** Puts the magic on the cell and runs it. The notebook also gets the line that loads it, so that it runs tomorrow. */
export async function checkCell(panel: NotebookPanel, cell: CodeCell): Promise<void> {
  const marked = () => /^\s*%%picklecheck\b/.test(sourceOf(cell));
  if (!marked()) requireEditable(cell);
  await panel.sessionContext.ready;
  await callBridge(panel, "load");
  const cells = codeCells(panel);
  const above = cells.slice(0, cells.indexOf(cell));
  if (!above.some((other) => /^\s*%(re)?load_ext\s+ipython_pickleviz\b/m.test(sourceOf(other)))) {
    insertCell(panel, panel.content.widgets.indexOf(cell), LOAD);
  }
  if (!marked()) {
    // IPython takes a cell magic on the first line only, so one that stands below a comment moves up.
    const magic = /^[ \t]*(%%picklecheck\b.*)\n?/m.exec(sourceOf(cell));
    setSource(cell, `${magic?.[1] ?? "%%picklecheck"}\n${sourceOf(cell).replace(magic?.[0] ?? "", "")}`);
  }
  await runInOrder(panel, [cell]);
}
