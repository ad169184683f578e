/** The view's one entry point, for the widget and the extension alike. */
import { render } from "preact";
import graphStyle from "./graph.css";
import type { Host } from "./host";
import type { Report } from "./report";
import reportStyle from "./report.css";
import { View } from "./View";

/**
 * Shows the report over whatever `element` holds, and returns the function that takes it away.
 * If the report is malformed, the element's own content stays in sight.
 */
export function mount(element: Element, report: Report, host?: Host): () => void {
  const root = element.attachShadow({ mode: "open" });
  const style = Object.assign(document.createElement("style"), { textContent: reportStyle + graphStyle });
  const view = Object.assign(document.createElement("div"), { className: "view" });
  root.append(style, view);
  // Or else JupyterLab would take the arrow keys, and turn letters into commands on the cell.
  element.setAttribute("data-lm-suppress-shortcuts", "true");
  element.classList.add("pickleviz-view");
  try {
    render(<View report={report} host={host} />, view);
  } catch (error) {
    console.warn("picklecheck: cannot show this report interactively", error);
    root.replaceChildren(document.createElement("slot"));
  }
  return () => render(null, view);
}
