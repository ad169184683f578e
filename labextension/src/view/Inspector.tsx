/** For an inspected object: what makes up its bytes, what they cost, and where it can go. */
import { useState } from "preact/hooks";
import { Mark, Prose } from "./parts";
import type { Report, Share } from "./report";
import type { Tree } from "./tree";
import { FORMS, METHODS, ONCE, VERDICTS, grouped, memoryText, printable, say, secondsText, sizeText } from "./words";

const USUAL_WORKERS = 4;
const MAX_WORKERS = 1024;

/** A report of an earlier release has no table, so its arguments' attributes stand in. */
function attributes(tree: Tree, root: number, total: number): Share[] {
  return tree
    .children(root)
    .flatMap(({ id }) => tree.children(id))
    .filter(({ size, status }) => size && status !== "more")
    .slice(0, 5)
    .map(({ id, path, size }) => ({
      node: id,
      path,
      size: size ?? 0,
      percent: Math.round((100 * (size ?? 0)) / total),
    }));
}

function ShareRow({ share, total, onSelect }: { share: Share; total: number; onSelect: (id: number) => void }) {
  const { node, path, size, percent, rest, nested, shared, name, type, estimated } = share;
  const kind = [type, shared && say("shared")].filter(Boolean).join(", ");
  return (
    <button
      class={nested ? "share nested" : "share"}
      title={printable(path)}
      onClick={() => node !== null && onSelect(node)}
    >
      <span class="what">
        {rest ? (
          <span class="muted">{say(nested ? "restOfOne" : "restOfAll")}</span>
        ) : (
          <code>
            <bdi dir="ltr">{printable(name || path)}</bdi>
          </code>
        )}{" "}
        {kind && <span class="muted kind">{printable(kind)}</span>}
      </span>
      <span class="bar">
        <span style={{ width: `${Math.min(100, (100 * size) / total)}%` }} />
      </span>
      <span>{sizeText(size, estimated)}</span>
      <span class="muted">{percent === null ? "" : `${percent}%`}</span>
    </button>
  );
}

function Costs({ report: { costs = [], crossings, saving } }: { report: Report }) {
  const [typed, setTyped] = useState(String(Math.max(...crossings.map(({ workers }) => workers)) || USUAL_WORKERS));
  const workers = /^\d+$/.test(typed.trim()) && Number(typed) <= MAX_WORKERS ? Number(typed) : 0;
  const mapped = Math.max(...costs.map((cost) => cost.mapped ?? 0));
  const notes = [
    costs.some(({ method }) => method === "spawn") ? "" : say("unmeasured"),
    ...costs
      .filter(({ shared }) => shared >= 100_000)
      .map(({ method, shared }) => say("once", { method, size: sizeText(shared), what: ONCE[method] })),
    say("apart"),
  ];
  return (
    <section class="cost" aria-label="Cost">
      <h4>
        <label>
          What{" "}
          <input
            inputMode="numeric"
            aria-label="Workers"
            aria-invalid={!workers}
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />{" "}
          {workers === 1 ? "worker costs" : "workers cost"}
        </label>
      </h4>
      {!workers && (
        <p class="refusal" role="alert">
          Enter a whole number from 1 to {grouped(MAX_WORKERS)}.
        </p>
      )}
      <table>
        <tr class="muted">
          <td />
          <td>Each worker</td>
          <td>In all</td>
          <td>To start them</td>
        </tr>
        {costs.map(({ method, memory, seconds }) => (
          <tr>
            <th scope="row">{METHODS[method]}</th>
            <td>{memoryText(memory, 1)}</td>
            <td>
              <output>{workers ? memoryText(memory, workers) : "–"}</output>
            </td>
            <td>{workers ? secondsText(seconds * workers) : "–"}</td>
          </tr>
        ))}
      </table>
      {mapped > 0 && (
        <p>
          <Prose text={say("mapped", { size: sizeText(mapped) })} />
        </p>
      )}
      <p class="muted">
        <Prose text={notes.filter(Boolean).join(" ")} />
      </p>
      {saving && (
        <p>
          <Prose
            text={say("saving", {
              path: saving.path,
              rows: grouped(saving.rows),
              now: saving.memory ? say("savingNow", { size: sizeText(saving.memory) }) : "",
              form: FORMS[saving.form],
              size: sizeText(saving.size),
            })}
          />
        </p>
      )}
    </section>
  );
}

export function Inspector({ report, tree, onSelect }: { report: Report; tree: Tree; onSelect: (id: number) => void }) {
  const [crossing] = report.crossings
    .filter(({ action }) => action !== "return")
    .sort((a, b) => (b.size ?? 0) - (a.size ?? 0));
  const total = report.inspection ? (crossing?.size ?? 0) : 0;
  if (!total && !report.destinations.length) return null;
  return (
    <div class="inspector">
      {total > 0 && (
        <section class="sizes" aria-label="Size">
          <h4>{say("shares", { size: sizeText(total, crossing?.estimated) })}</h4>
          {(report.shares ?? attributes(tree, crossing?.node ?? 0, total)).map((share) => (
            <ShareRow {...{ share, total, onSelect }} />
          ))}
        </section>
      )}
      {!!report.costs?.length && <Costs report={report} />}
      {report.destinations.length > 0 && (
        <section aria-label="Destinations">
          <h4>{say("destinations")}</h4>
          <table>
            {report.destinations.map(({ target, verdict, summary, advice }) => (
              <tr>
                <th scope="row">{target}</th>
                <td class="state">
                  <Mark verdict={verdict} /> {VERDICTS[verdict]}
                </td>
                <td class="muted">
                  <Prose text={summary} />
                  {advice && (
                    <p class="way-out">
                      <Prose text={advice} />
                    </p>
                  )}
                </td>
              </tr>
            ))}
          </table>
        </section>
      )}
    </div>
  );
}
