/** The line above a notebook that reports on a repair. It lies outside the outputs, so it survives their rerun. */
import type { NotebookPanel } from "@jupyterlab/notebook";
import { BoxLayout, Widget } from "@lumino/widgets";

const HEIGHT = 36;

export class RepairBar extends Widget {
  private readonly text = document.createElement("span");
  private readonly undo: HTMLButtonElement;

  constructor(
    private readonly panel: NotebookPanel,
    onUndo: () => void,
  ) {
    super();
    this.addClass("pickleviz-bar");
    this.text.setAttribute("role", "status");
    this.undo = button("Undo", onUndo);
    this.node.append(
      this.text,
      this.undo,
      button("Close", () => this.setVisible(false)),
    );
    this.node.style.minHeight = `${HEIGHT}px`;
    this.hide();
    const layout = panel.layout as BoxLayout;
    BoxLayout.setStretch(this, 0);
    layout.insertWidget(layout.widgets.indexOf(panel.content), this);
  }

  say(text: string, { undo = false, trouble = false } = {}): void {
    this.text.textContent = this.text.title = text.replace(/`/g, "");
    this.undo.hidden = !undo;
    this.toggleClass("pickleviz-trouble", trouble);
    this.setVisible(true);
  }

  private setVisible(visible: boolean): void {
    if (!this.panel.isDisposed) this.setHidden(!visible);
  }
}

function button(label: string, onClick: () => void): HTMLButtonElement {
  const element = Object.assign(document.createElement("button"), { textContent: label });
  element.addEventListener("click", onClick);
  return element;
}
