/** Draws a layout as SVG. */
import type { Ref } from "preact";
import type { Camera } from "./camera";
import { type Layout, NODE_HEIGHT, type Placed, middle } from "./layout";
import { printable } from "./words";

interface Props {
  layout: Layout;
  camera: Camera;
  selected: number | null;
  matches: number[];
  svg: Ref<SVGSVGElement>;
  onSelect: (id: number) => void;
  onToggle: (id: number) => void;
}

export function Picture(props: Props) {
  const { layout, camera } = props;
  const items = [...layout.placed.values()];
  // Highlighted edges come last, so that they lie on top where siblings' edges overlap.
  const edges = ["", "unchecked", "warns", "fails"].flatMap((tone) =>
    items.filter(({ parent, branch }) => parent && branch.tone === tone),
  );
  return (
    <svg ref={props.svg} role="none">
      <marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="7" markerHeight="7" orient="auto">
        <path class="tip" d="M0,0L8,4L0,8z" />
      </marker>
      <g class="scene" transform={`translate(${camera.x},${camera.y}) scale(${camera.scale})`}>
        <g aria-hidden="true">
          {layout.links.map(({ line, text, x, y }) => (
            <g class="link">
              <path d={line} marker-end="url(#tip)" />
              <text x={x} y={y}>
                {text}
              </text>
            </g>
          ))}
          {edges.map((item) => (
            <g class={`edge ${item.branch.tone}`} key={item.branch.node.id}>
              <path d={item.line} />
              <text x={item.x - 8} y={middle(item) - 6}>
                <title>{printable(item.branch.label)}</title>
                {item.edge}
              </text>
            </g>
          ))}
        </g>
        {items.map((item) => (
          <NodeShape key={item.branch.node.id} item={item} {...props} />
        ))}
      </g>
    </svg>
  );
}

function NodeShape({ item, selected, matches, onSelect, onToggle }: Props & { item: Placed }) {
  const { node, children, waiting, unread, tone, label } = item.branch;
  const foldable = children.length > 0 || waiting > 0 || !!unread;
  let root = item;
  while (root.parent) root = root.parent;
  const weighty = item.parent && !tone && (node.size ?? 0) >= 1000;
  const share = weighty ? Math.min(1, (node.size ?? 0) / (root.branch.node.size || Infinity)) : 0;
  const toggle = (event: Event) => {
    event.stopPropagation();
    onToggle(node.id);
  };
  return (
    <g
      id={`node${node.id}`}
      class={`node is-${node.status} ${tone} ${matches.includes(node.id) ? "match" : ""}`}
      transform={`translate(${item.x},${item.y})`}
      role="treeitem"
      aria-label={printable([label, node.label, item.facts].filter(Boolean).join(" "))}
      aria-level={item.depth + 1}
      aria-selected={node.id === selected}
      aria-expanded={foldable ? children.length > 0 : undefined}
      onClick={(event) => (node.id < 0 && foldable ? toggle(event) : onSelect(node.id))}
      onDblClick={foldable && node.id >= 0 ? toggle : undefined}
    >
      <title>{printable([node.path, node.label].filter(Boolean).join("\n"))}</title>
      <rect class="halo" x={-4} y={-4} width={item.width + 8} height={NODE_HEIGHT + 8} rx={11} />
      <rect class="body" width={item.width} height={NODE_HEIGHT} rx={7} />
      {share >= 0.02 && <rect class="weight" x={6} y={NODE_HEIGHT - 4} width={(item.width - 12) * share} height={2} />}
      <text class="name" x={11} y={item.facts ? 17 : 24.5}>
        {item.name}
      </text>
      <text class="facts" x={11} y={31}>
        {item.facts}
      </text>
      {foldable && (
        <g
          class="knob"
          transform={`translate(${item.width},${NODE_HEIGHT / 2})`}
          onClick={toggle}
          onDblClick={(event) => event.stopPropagation()}
        >
          <circle r={8} />
          <path d={children.length ? "M-4,0H4" : "M-4,0H4M0,-4V4"} />
        </g>
      )}
      {!foldable && node.truncated && node.id >= 0 && (
        <text class="facts" x={item.width + 5} y={24}>
          …
        </text>
      )}
    </g>
  );
}
