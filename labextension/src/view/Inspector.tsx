/** For an inspected object: what makes up its bytes, what they cost, and where it can go. */
import { useState } from "preact/hooks";
import { Mark, Prose } from "./parts";
import type { GraphNode, Report } from "./report";
import type { Tree } from "./tree";
import { VERDICTS, clip, sizeText, say } from "./words";

const ROWS = 5;
const USUAL_WORKERS = 4;

function bySize(nodes: GraphNode[]): GraphNode[] {
  return nodes.filter(({ size, status }) => size && status !== "more").sort((a, b) => (b.size ?? 0) - (a.size ?? 0));
}

/** The parts worth naming: looks through wrappers that hold nearly everything, but not into long collections. */
function parts(tree: Tree, root: GraphNode): GraphNode[] {
  const found = bySize(tree.children(root.id));
  const [largest] = found;
  if (!largest || (largest.size ?? 0) < 0.95 * (root.size ?? 0)) return found;
  const isArgument = tree.parent(root.id) === undefined;
  const inner = isArgument || (largest.length ?? 0) <= 20 ? parts(tree, largest) : [];
  const telling = inner.some(({ size }) => (size ?? 0) >= 0.01 * (largest.size ?? 0));
  return telling ? bySize([...inner, ...found.slice(1)]) : found;
}

export function Inspector({ report, tree, onSelect }: { report: Report; tree: Tree; onSelect: (id: number) => void }) {
  const [crossing] = [...report.crossings].sort((a, b) => (b.size ?? 0) - (a.size ?? 0));
  const [workers, setWorkers] = useState(crossing?.workers || USUAL_WORKERS);
  const total = report.inspection ? (crossing?.size ?? 0) : 0;
  const root = tree.nodes[crossing?.node ?? 0];
  const rows = root ? parts(tree, root).slice(0, ROWS) : [];
  if (!total && !report.destinations.length) return null;
  return (
    <div class="inspector">
      {total > 0 && (
        <section aria-label="Size">
          <h4>Where the {sizeText(total, crossing?.estimated)} are</h4>
          {rows.map(({ id, path, label, size, estimated }) => {
            const share = Math.min(100, (100 * (size ?? 0)) / total);
            return (
              <button class="share" onClick={() => onSelect(id)}>
                <code>{clip(path || tree.label(id) || label, 60)}</code>
                <span class="bar">
                  <span style={{ width: `${share}%` }} />
                </span>
                <span>{sizeText(size ?? 0, estimated)}</span>
                <span class="muted">{share < 1 ? "<1" : Math.round(share)}%</span>
              </button>
            );
          })}
          <p class="cost">
            <label>
              <input
                type="number"
                min={1}
                max={1024}
                defaultValue={String(workers)}
                onInput={({ currentTarget: input }) => {
                  if (input.value && input.validity.valid) setWorkers(input.valueAsNumber);
                }}
              />{" "}
              {workers === 1 ? "worker costs" : "workers cost"}
            </label>{" "}
            up to <output>{sizeText(total * workers, crossing?.estimated)}</output> {say("underSpawn")}{" "}
            <span class="muted">{say("underFork")}</span>
          </p>
        </section>
      )}
      {report.destinations.length > 0 && (
        <section aria-label="Destinations">
          <h4>Where it can go</h4>
          <table>
            {report.destinations.map(({ target, verdict, summary }) => (
              <tr>
                <th scope="row">{target}</th>
                <td class="state">
                  <Mark verdict={verdict} /> {VERDICTS[verdict]}
                </td>
                <td class="muted">
                  <Prose text={summary} />
                </td>
              </tr>
            ))}
          </table>
        </section>
      )}
    </div>
  );
}
