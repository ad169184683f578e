/** The JupyterLab plugin: registers the renderer and the commands. */
import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, showErrorMessage } from "@jupyterlab/apputils";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { LabIcon } from "@jupyterlab/ui-components";
import { EXTENSION_STYLE_ID, messageOf } from "../view/host";
import barStyle from "./bar.css";
import { codeCells, sourceOf } from "./cells";
import { checkCell } from "./check";
import { Documents } from "./documents";
import { rendererFactory } from "./renderer";
import { Repairer } from "./repairer";
import { reportScreen } from "./screen";

/** Lower wins: this outranks the widget and the HTML in the same bundle. */
const RANK = -20;
const CHECK = "pickleviz:check-cell";
const UNDO = "pickleviz:undo-repair";

const icon = new LabIcon({
  name: "pickleviz:graph",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" width="16">
    <g class="jp-icon3" stroke="#616161" stroke-width="1.4"><path fill="none" d="M5.5 7l5-2.5M5.5 9l5 2.5"/>
    <circle fill="none" cx="3.5" cy="8" r="2.2"/><circle fill="none" cx="12.5" cy="12.5" r="2.2"/></g>
    <circle class="jp-icon3" fill="#616161" cx="12.5" cy="3.5" r="2.9"/></svg>`,
});

function activate(
  app: JupyterFrontEnd,
  rendermime: IRenderMimeRegistry,
  notebooks: INotebookTracker,
  palette: ICommandPalette | null,
): void {
  document.head.append(
    Object.assign(document.createElement("style"), { id: EXTENSION_STYLE_ID, textContent: barStyle }),
  );
  const repairers = new WeakMap<NotebookPanel, Repairer>();

  // Consoles get the view alone. Each notebook's own registry gets one that can edit that notebook.
  rendermime.addFactory(rendererFactory(), RANK);
  app.docRegistry.addWidgetExtension("Notebook", {
    createNew(widget) {
      const panel = widget as NotebookPanel;
      const repairer = new Repairer(panel, new Documents(app, panel));
      reportScreen(panel);
      repairers.set(panel, repairer);
      panel.content.rendermime.addFactory(rendererFactory({ panel, repairer }), RANK);
    },
  });

  const activeCell = () => {
    const panel = notebooks.currentWidget;
    const cell = panel && codeCells(panel).find((cell) => cell === panel.content.activeCell);
    return panel && cell ? { panel, cell } : undefined;
  };
  app.commands.addCommand(CHECK, {
    label: "Check pickling in this cell",
    caption: "Check pickling in this cell",
    icon: (args) => (args.toolbar ? icon : undefined),
    describedBy: { args: { type: "object", properties: {} } },
    isVisible: () => !!activeCell(),
    async execute() {
      const active = activeCell();
      if (!active || !sourceOf(active.cell).trim()) return;
      await checkCell(active.panel, active.cell).catch((error) =>
        showErrorMessage("Cannot check this cell", messageOf(error).replace(/`/g, "")),
      );
    },
  });
  notebooks.activeCellChanged.connect(() => app.commands.notifyCommandChanged(CHECK));

  const currentRepairer = () => (notebooks.currentWidget ? repairers.get(notebooks.currentWidget) : undefined);
  app.commands.addCommand(UNDO, {
    label: "Undo the last pickling repair",
    describedBy: { args: { type: "object", properties: {} } },
    isEnabled: () => currentRepairer()?.canUndo ?? false,
    execute: () => currentRepairer()?.undo(),
  });
  for (const command of [CHECK, UNDO]) palette?.addItem({ command, category: "Notebook Cell Operations" });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "ipython-pickleviz:plugin",
  description: "Shows picklecheck reports and applies their repairs.",
  autoStart: true,
  requires: [IRenderMimeRegistry, INotebookTracker],
  optional: [ICommandPalette],
  activate,
};

export default plugin;
