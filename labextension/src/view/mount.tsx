/** The view's one entry point, for the widget and the extension alike. */
import { type VNode, render } from "preact";
import graphStyle from "./graph.css";
import type { Host, KernelOnly } from "./host";
import { HandoverBar } from "./Repair";
import type { Report } from "./report";
import reportStyle from "./report.css";
import { View } from "./View";

const TEXT_COMMANDS = /^([acvxyz]|Arrow\w+|Home|End|Backspace|Delete)$/i;

/** The notebook cannot see that a box or a button in here has the focus, and would take its keys for commands. */
function keepOwnKeys(event: KeyboardEvent): void {
  const { target, key } = event;
  const command = event.ctrlKey || event.metaKey || (event.altKey && !event.getModifierState("AltGraph"));
  const runs = key === "Enter" && (command || event.shiftKey);
  const typed = target instanceof HTMLInputElement && !runs && (command ? TEXT_COMMANDS.test(key) : !/^F\d/.test(key));
  const pressed =
    target instanceof Element && target.matches("button, summary") && !runs && ["Enter", " "].includes(key);
  const scrolled = target instanceof HTMLPreElement && !command && key.startsWith("Arrow");
  if (typed || pressed || scrolled) event.stopPropagation();
}

/**
 * Shows the report over whatever `element` holds, and returns the function that takes it away.
 * If the report is malformed, the element's own content stays in sight.
 */
export function mount(element: Element, report: Report, host?: Host): () => void {
  return mountView(element, <View report={report} host={host} />);
}

/** Likewise, but only what has come of a repair. */
export function mountHandover(element: Element, kernel: KernelOnly): () => void {
  return mountView(element, <HandoverBar kernel={kernel} />);
}

function mountView(element: Element, content: VNode): () => void {
  const root = element.attachShadow({ mode: "open" });
  const style = Object.assign(document.createElement("style"), { textContent: reportStyle + graphStyle });
  const view = Object.assign(document.createElement("div"), { className: "view" });
  root.append(style, view);
  view.addEventListener("keydown", keepOwnKeys);
  element.classList.add("pickleviz-view");
  try {
    render(content, view);
  } catch (error) {
    console.warn("picklecheck: cannot show this report interactively", error);
    root.replaceChildren(document.createElement("slot"));
  }
  return () => render(null, view);
}
