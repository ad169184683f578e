/** The other documents that are open, which a repair's files may concern. */
import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { Refusal } from "../view/host";
import type { FileEdit } from "../view/report";

type Context = NotebookPanel["context"];

function resolved(path: string, beside = ""): string {
  const escaped = (text: string) => text.split("/").map(encodeURIComponent).join("/");
  return new URL(escaped(path), `file:///${escaped(beside)}`).pathname;
}

export class Documents {
  constructor(
    private readonly app: JupyterFrontEnd,
    private readonly panel: NotebookPanel,
  ) {}

  /** The code of the other open notebooks of this folder, saved or not. */
  get neighbours(): string[] {
    const folder = resolved(".", this.panel.context.path);
    const near = this.others.filter(({ path }) => path.endsWith(".ipynb") && resolved(".", path) === folder);
    return near.flatMap(({ model }) => Array.from(model.cells, (cell) => cell.sharedModel.getSource()));
  }

  requireSaved(files: FileEdit[]): void {
    const unsaved = this.editorsOf(files).find(({ model }) => model.dirty);
    if (unsaved) {
      throw new Refusal(`\`${unsaved.path}\` has unsaved edits, so nothing was changed. Save or close it first.`);
    }
  }

  /** An editor that kept the old text would bring it back at its next save. */
  reload(files: FileEdit[]): void {
    for (const context of this.editorsOf(files.filter(({ base }) => base !== null))) void context.revert();
  }

  private get others(): Context[] {
    const widgets = Array.from(this.app.shell.widgets("main")) as { context?: Context }[];
    return widgets.flatMap(({ context }) => (context && context !== this.panel.context ? [context] : []));
  }

  private editorsOf(files: FileEdit[]): Context[] {
    const paths = files.map(({ path }) => resolved(path, this.panel.context.path));
    return this.others.filter(({ path }) => paths.includes(resolved(path)));
  }
}
