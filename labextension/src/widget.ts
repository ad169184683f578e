/** The anywidget module: the view for front ends that lack the extension. */
import { EXTENSION_STYLE_ID } from "./view/host";
import { mount } from "./view/mount";
import { type Report, readReport } from "./view/report";
import { type Channel, kernelHost } from "./widget/kernel";

interface Model extends Channel {
  get(name: "report" | "anchor"): string;
  get(name: "applies"): boolean;
}

function show(element: Element, report: Report, model: Model): () => void {
  return mount(element, report, model.get("applies") ? kernelHost(model, report) : undefined);
}

async function unpack(model: Model): Promise<Report | null> {
  const bytes = Uint8Array.from(atob(model.get("report")), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return readReport(await new Response(stream).json());
}

/** Shows the view over each static copy of the report, whenever the notebook puts one on the page. */
async function initialize({ model }: { model: Model }): Promise<(() => void) | undefined> {
  const anchor = model.get("anchor");
  const needed = anchor && !document.getElementById(EXTENSION_STYLE_ID);
  const report = needed ? await unpack(model) : null;
  if (!report) return undefined;
  const enhance = (node: Node) => {
    if (!(node instanceof Element)) return;
    const copies = node.classList.contains(anchor) ? [node] : node.getElementsByClassName(anchor);
    for (const copy of copies) if (!copy.shadowRoot) show(copy, report, model);
  };
  const observer = new MutationObserver((changes) => changes.forEach(({ addedNodes }) => addedNodes.forEach(enhance)));
  observer.observe(document.body, { childList: true, subtree: true });
  enhance(document.body);
  return () => observer.disconnect();
}

async function render({ model, el }: { model: Model; el: HTMLElement }): Promise<(() => void) | undefined> {
  const report = await unpack(model);
  return report ? show(el.appendChild(document.createElement("div")), report, model) : undefined;
}

export default { initialize, render };
