/** What is known of the selected node. */
import type { Host } from "./host";
import { CopyButton, Facts, Prose } from "./parts";
import { useAction } from "./Repair";
import type { Report } from "./report";
import type { Branch, Tree } from "./tree";
import { findingTitle, nodeFacts, printable } from "./words";

interface Props {
  branch: Branch;
  tree: Tree;
  report: Report;
  host?: Host;
  onSelect: (id: number) => void;
  onShowFinding: (index: number) => void;
}

export function NodeDetails({ branch: { node, waiting }, tree, report, host, onSelect, onShowFinding }: Props) {
  const { run, alert } = useAction();
  const findings = [...report.findings.entries()].filter(
    ([index, f]) => f.node === node.id || node.findings.includes(index),
  );
  const deeper = `%picklecheck ${node.path}`;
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
          {node.path && !node.exact && <span class="muted"> approximate: no expression reaches it</span>}
        </div>
        {node.path && node.exact && <CopyButton label="Copy path" text={node.path} />}
      </div>
      <Facts
        rows={[
          ["Type", node.type],
          ["Size", nodeFacts(node)],
          ["Defined at", node.defined_at || (findings[0]?.[1].defined_at ?? "")],
          ["Error", [...new Set(findings.map(([, { detail }]) => detail))].join("\n").trim()],
          ["Unchecked", unchecked?.reason ?? ""],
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
      {node.truncated && !waiting && (
        <div class="row">
          <span class="muted">The snapshot ends here.{node.exact && node.path && " To look deeper:"}</span>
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
