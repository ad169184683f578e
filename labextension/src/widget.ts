/** The anywidget module: the view for front ends that lack the extension. */
import { EXTENSION_STYLE_ID } from "./view/host";
import { mount, mountHandover } from "./view/mount";
import { type Report, readReport } from "./view/report";
import { type Channel, kernelHost, kernelOnly } from "./widget/kernel";

type Show = (element: Element) => () => void;

async function unpack(packed: string): Promise<Report | null> {
  const bytes = Uint8Array.from(atob(packed), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return readReport(await new Response(stream).json());
}

/** A widget without a report stands below a cell that has run again after a repair. */
async function prepare(model: Channel): Promise<Show | null> {
  if (!model.get("report")) return (element) => mountHandover(element, kernelOnly(model));
  const report = await unpack(model.get("report"));
  return report && ((element) => mount(element, report, model.get("applies") ? kernelHost(model, report) : undefined));
}

/** Shows the view over each static copy of the report, whenever the notebook puts one on the page. */
async function initialize({ model }: { model: Channel }): Promise<(() => void) | undefined> {
  const anchor = model.get("anchor");
  const extensionShowsIt = model.get("report") && document.getElementById(EXTENSION_STYLE_ID);
  const show = anchor && !extensionShowsIt ? await prepare(model) : null;
  if (!show) return undefined;
  const enhance = (node: Node) => {
    if (!(node instanceof Element)) return;
    const copies = node.classList.contains(anchor) ? [node] : node.getElementsByClassName(anchor);
    for (const copy of copies) if (!copy.shadowRoot) show(copy);
  };
  const observer = new MutationObserver((changes) => changes.forEach(({ addedNodes }) => addedNodes.forEach(enhance)));
  observer.observe(document.body, { childList: true, subtree: true });
  enhance(document.body);
  return () => observer.disconnect();
}

async function render({ model, el }: { model: Channel; el: HTMLElement }): Promise<(() => void) | undefined> {
  const show = await prepare(model);
  return show?.(el.appendChild(document.createElement("div")));
}

export default { initialize, render };
