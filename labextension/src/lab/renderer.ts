/** Shows a report's output with the view, and connects its buttons to the notebook. */
import type { CodeCell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { type IRenderMime, renderHTML } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";
import { type Answer, type Host, type Question, Refusal } from "../view/host";
import { mount } from "../view/mount";
import { MIME_TYPE, cellsToRun, readReport } from "../view/report";
import { codeCells, excerptOf, findCell, insertCell, promptOf, runInOrder, runPastKnownErrors } from "./cells";
import { StaleKernel, callBridge } from "./kernel";
import { type Repairer, recheckCell } from "./repairer";

export interface Notebook {
  panel: NotebookPanel;
  repairer: Repairer;
}

/** Not being `safe`, it is passed over for an untrusted output, which shows its sanitized HTML. */
export function rendererFactory(notebook?: Notebook): IRenderMime.IRendererFactory {
  return { safe: false, mimeTypes: [MIME_TYPE], createRenderer: (options) => new ReportRenderer(options, notebook) };
}

class ReportRenderer extends Widget implements IRenderMime.IRenderer {
  private unmount?: () => void;

  constructor(
    private readonly options: IRenderMime.IRendererOptions,
    private readonly notebook?: Notebook,
  ) {
    super();
    this.addClass("pickleviz-output");
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.unmount?.();
    const element = document.createElement("div");
    this.node.replaceChildren(element);
    const report = model.trusted ? readReport(model.data[MIME_TYPE]) : null;
    if (report) this.unmount = mount(element, report, this.notebook && hostFor(this.notebook, model));
    if (element.shadowRoot && !element.shadowRoot.querySelector("slot")) return;

    const html = model.data["text/html"];
    const source = typeof html === "string" ? html : "Upgrade ipython-pickleviz to see this report.";
    element.classList.add("jp-RenderedHTMLCommon");
    const plain = { trusted: false, shouldTypeset: false, latexTypesetter: null, resolver: null, linkHandler: null };
    await renderHTML({ host: element, source, sanitizer: this.options.sanitizer, ...plain });
  }

  override dispose(): void {
    this.unmount?.();
    super.dispose();
  }
}

function hostFor({ panel, repairer }: Notebook, model: IRenderMime.IMimeModel): Host {
  const { origin = "", live: token } = (model.metadata[MIME_TYPE] ?? {}) as { origin?: string; live?: string };
  const holdsModel = ({ model: { outputs } }: CodeCell) =>
    Array.from({ length: outputs.length }, (_, index): unknown => outputs.get(index)).includes(model);
  const home = () => codeCells(panel).find(holdsModel);

  const explore = async (question: Question) => {
    const answer = (await callBridge(panel, "explore", { token, ...question })) as Answer & { error?: string };
    if (answer.error) throw new Refusal(answer.error);
    return answer;
  };

  return {
    explore: token ? explore : undefined,

    plan(edits) {
      const runs = cellsToRun(edits).map((id) => ({
        cell: findCell(panel, edits, id),
        step: edits.steps.find((step) => step.id === id),
      }));
      const recheck = recheckCell(home());
      if (recheck && !runs.some(({ cell }) => cell === recheck)) runs.push({ cell: recheck, step: undefined });
      return runs.map(({ cell, step }) => ({
        prompt: step?.execution_count || !cell ? `[${step?.execution_count ?? " "}]` : promptOf(cell),
        excerpt: cell ? excerptOf(cell) : "",
        caution: step?.caution ?? "",
      }));
    },

    async apply(edits) {
      const cell = home();
      try {
        await repairer.apply(edits, origin, cell);
      } catch (error) {
        if (!(error instanceof StaleKernel) || !cell) throw error;
        const run = async () => {
          const cells = codeCells(panel);
          const failed = await runPastKnownErrors(panel, cells.slice(0, cells.indexOf(cell) + 1));
          if (failed && failed !== cell) throw new Refusal(`Cell ${promptOf(failed)} stopped with an error.`);
        };
        throw new Refusal(error.message, { label: "Run all cells up to this one", run });
      }
    },

    async runBelow(code) {
      const cell = home();
      const above = cell ? panel.content.widgets.indexOf(cell) : panel.content.activeCellIndex;
      const added = insertCell(panel, above + 1, code);
      panel.content.activeCellIndex = above + 1;
      await runInOrder(panel, [added]);
    },
  };
}
