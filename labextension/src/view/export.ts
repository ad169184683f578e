/** The graph, as far as it is unfolded, as a file. */
import { MARGIN } from "./camera";
import type { Layout } from "./layout";

const PAINT = ["fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray", "opacity", "paint-order"];
const TYPE = ["font-family", "font-size", "font-weight", "text-anchor"];
const DOT_STYLES: Record<string, string> = {
  culprit: 'color="#c62a2f" fillcolor="#fdecec" penwidth=2',
  warning: 'color="#946200" fillcolor="#fff5d9" penwidth=2',
  more: 'style="rounded,dashed"',
  fails: 'color="#c62a2f" penwidth=2',
  warns: 'color="#946200" penwidth=2',
};

export function toDot({ placed, links }: Layout): string {
  const quote = (text: string) => `"${text.replace(/["\\]/g, "\\$&").replace(/&/g, "&amp;").replace(/\n/g, "\\n")}"`;
  const lines = ["rankdir=LR", 'node [shape=box style="rounded,filled" fillcolor="#f6f8fa" fontname=Helvetica]'];
  for (const [id, { branch, name, facts, edge, parent }] of placed) {
    lines.push(`${id} [label=${quote(`${name}\n${facts}`.trim())} ${DOT_STYLES[branch.node.status] ?? ""}]`);
    if (parent) lines.push(`${parent.branch.node.id} -> ${id} [label=${quote(edge)} ${DOT_STYLES[branch.tone] ?? ""}]`);
  }
  for (const { edge, text } of links) {
    lines.push(`${edge.source} -> ${edge.target} [label=${quote(text)} style=dashed weight=0]`);
  }
  return `digraph picklecheck {\n${lines.map((line) => `  ${line}\n`).join("")}}\n`;
}

/** A copy of the picture that carries the present theme with it. */
export function toSvg(picture: SVGSVGElement, { bounds }: Layout): string {
  const copy = picture.cloneNode(true) as SVGSVGElement;
  const originals = picture.querySelectorAll("*");
  copy.querySelectorAll("*").forEach((element, index) => {
    if (!["rect", "path", "text", "circle"].includes(element.tagName)) return;
    const style = getComputedStyle(originals.item(index));
    for (const name of element.tagName === "text" ? [...PAINT, ...TYPE] : PAINT) {
      element.setAttribute(name, plainColor(style.getPropertyValue(name)));
    }
  });
  copy.querySelectorAll(".halo").forEach((halo) => halo.remove());
  copy.querySelector(".scene")?.removeAttribute("transform");
  const [width, height] = [bounds.width + 2 * MARGIN, bounds.height + 2 * MARGIN];
  const frame = { x: bounds.x - MARGIN, y: bounds.y - MARGIN, width, height };
  const backdrop = document.createElementNS(picture.namespaceURI, "rect");
  for (const [name, value] of Object.entries(frame)) backdrop.setAttribute(name, String(value));
  backdrop.setAttribute("fill", plainColor(getComputedStyle(picture).backgroundColor));
  copy.prepend(backdrop);
  copy.setAttribute("viewBox", Object.values(frame).join(" "));
  copy.setAttribute("width", String(width));
  copy.setAttribute("height", String(height));
  return new XMLSerializer().serializeToString(copy);
}

/** Mixed colours compute to `color(srgb ...)`, which drawing programs cannot read. */
function plainColor(value: string): string {
  const channels = /^color\(srgb (\S+) (\S+) ([^\s)]+)/.exec(value)?.slice(1);
  return channels ? `rgb(${channels.map((channel) => Math.round(Number(channel) * 255)).join(", ")})` : value;
}

export function download(name: string, type: string, text: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
