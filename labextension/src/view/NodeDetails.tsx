/** What is known of the selected node. */
import type { Host } from "./host";
import { CopyButton, Facts, Prose } from "./parts";
import { useAction } from "./Repair";
import type { GraphNode, Report } from "./report";
import type { Branch, Tree } from "./tree";
import { findingTitle, keepUnits, nodeFacts, printable, say } from "./words";

interface Props {
  branch: Branch;
  tree: Tree;
  report: Report;
  host?: Host;
  /** True if the kernel has not been able to answer. */
  offline: boolean;
  onGoTo: (id: number, position: number) => void;
  onSelect: (id: number) => void;
  onShowFinding: (index: number) => void;
}

const SHORT = 25;

function inexactness(tree: Tree, node: GraphNode): string {
  const argument = tree.nodes[tree.lineage(node.id).at(-2) ?? node.id];
  if (!argument || argument.exact) return say("approximate");
  return `from ${printable(argument.path)}, which no variable of the notebook holds`;
}

/** A line that inspects what the snapshot lacks of a node: for a long list, the next items. */
function deeperLine(tree: Tree, node: GraphNode): string {
  const owner = node.id < 0 ? tree.nodes[~node.id] : undefined;
  if (!owner?.length || tree.parent(owner.id) === undefined) return `%picklecheck ${node.path}`;
  const [first = 0] = tree.missing(owner.id, 0, 1);
  const start = first || tree.children(owner.id).length - 1;
  const whole = /^(list|tuple)$/.test(owner.type)
    ? node.path
    : `list(${node.path}${/dict$/i.test(owner.type) ? ".values()" : ""})`;
  return `%picklecheck ${whole}[${start}:]`;
}

export function NodeDetails(props: Props) {
  const { branch, tree, report, host, offline, onGoTo, onSelect, onShowFinding } = props;
  const { node, waiting, unread } = branch;
  const { run, alert } = useAction();
  const findings = [...report.findings.entries()].filter(
    ([index, f]) => f.node === node.id || node.findings.includes(index),
  );
  const deeper = deeperLine(tree, node);
  const owner = tree.nodes[node.id < 0 ? ~node.id : node.id];
  const items = owner && tree.route(owner.id) ? (owner.length ?? 0) : 0;
  const others = tree.shared.filter(({ target }) => target === node.id);
  const holds = tree.shared.filter(({ source }) => source === node.id);
  const pathOf = (id: number) => tree.nodes[id]?.path || tree.nodes[id]?.label || "";
  const unchecked = report.unchecked.find(({ path }) => path && path === node.path);
  return (
    <section class="details" aria-label="Selected object">
      <div class="row">
        <div class="grow">
          <code class="where">{printable(node.path || node.label)}</code>{" "}
          {node.status === "more" && <span class="muted">{node.label}</span>}
          {node.path && !node.exact && <span class="muted"> {inexactness(tree, node)}</span>}
        </div>
        {owner && items > SHORT && (
          <form
            class="goto"
            onSubmit={(event) => {
              event.preventDefault();
              onGoTo(owner.id, Number(new FormData(event.currentTarget).get("item")));
            }}
          >
            <input
              name="item"
              type="number"
              min={0}
              max={items - 1}
              required
              aria-label="Item number"
              placeholder="Item"
            />
            <button>Open</button>
          </form>
        )}
        {node.path && <CopyButton label="Copy path" text={node.path} />}
      </div>
      <Facts
        rows={[
          ["Name", node.status !== "more" && !node.type.endsWith(node.label) ? node.label : ""],
          ["Type", node.type],
          ["Size", keepUnits(nodeFacts(node))],
          ["Defined at", node.defined_at || (findings[0]?.[1].defined_at ?? "")],
          ["Error", [...new Set(findings.map(([, { detail }]) => detail))].join("\n").trim()],
          [say("unchecked"), unchecked?.reason ?? (node.inside ? say("inside") : "")],
          [
            "Also held by",
            others
              .map(({ source, label }) => `${pathOf(source)} as ${label}`)
              .slice(0, 8)
              .join("\n"),
          ],
        ]}
      />
      {holds.slice(0, 8).map(({ label, target }) => (
        <button class="jump" onClick={() => onSelect(target)}>
          <code>{printable(label)}</code> is the same object as <code>{printable(pathOf(target))}</code>
        </button>
      ))}
      {findings.map(([index, finding]) => (
        <button class="jump" onClick={() => onShowFinding(index)}>
          #{index + 1} <Prose text={findingTitle(finding)} />
        </button>
      ))}
      {node.truncated && !waiting && (!unread || offline) && (
        <div class="row">
          <span class="muted">The saved graph ends here.{node.exact && node.path && " To look deeper:"}</span>
          {node.exact && node.path && (
            <>
              <code>{printable(deeper)}</code>
              <CopyButton text={deeper} />
              {host?.runBelow && (
                <button onClick={() => run(async () => host.runBelow?.(deeper))}>Run in a new cell</button>
              )}
            </>
          )}
        </div>
      )}
      {alert}
    </section>
  );
}
