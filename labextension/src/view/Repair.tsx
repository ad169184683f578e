/** Fixes and the composed repair: what they change, what they run, and the button that does it. */
import { useState } from "preact/hooks";
import { type Handover, type Host, Refusal, messageOf } from "./host";
import { CopyButton, Diff, Disclosure, Prose } from "./parts";
import { type Edits, type Fix, type Repair, hasEdits } from "./report";
import { SAFETY, clip, counted, printable, say } from "./words";

/** Runs one request to the notebook at a time, and shows why it was refused. */
export function useAction() {
  const [busy, setBusy] = useState(false);
  const [failure, setFailure] = useState<unknown>(null);
  const run = (action: () => Promise<void>) => {
    if (busy) return;
    setBusy(true);
    setFailure(null);
    void action()
      .catch(setFailure)
      .finally(() => setBusy(false));
  };
  const remedy = failure instanceof Refusal ? failure.remedy : undefined;
  const alert = failure !== null && (
    <p class="refusal" role="alert">
      <span>
        <Prose text={messageOf(failure)} />
      </span>
      {remedy && <button onClick={() => run(remedy.run)}>{remedy.label}</button>}
    </p>
  );
  return { busy, run, alert };
}

/** The Apply button, and what came of pressing it. */
function useApply(edits: Edits, host?: Host) {
  const { busy, run, alert } = useAction();
  const [handover, setHandover] = useState<Handover>();
  const { undo } = handover ?? {};
  const button = (label: string, kind?: string) =>
    undo ? (
      <button aria-disabled={busy} onClick={() => run(async () => setHandover(await undo()))}>
        Undo
      </button>
    ) : (
      <button class={kind} aria-disabled={busy} onClick={() => run(async () => setHandover(await host?.apply(edits)))}>
        {busy ? "Applying…" : label}
      </button>
    );
  const outcome = (
    <>
      {alert}
      {busy && host?.kernelOnly && !undo && <p class="note">{say("waitsForKernel")}</p>}
      {handover && !busy && <Pasting {...handover} />}
    </>
  );
  return { button, outcome };
}

function Pasting({ done, todo, cells }: Handover) {
  return (
    <div class="handover" role="status">
      <p>
        <Prose text={done} />
      </p>
      <p>
        <b>{todo}</b>
      </p>
      {cells.map(([name, source]) => (
        <>
          <CopyButton text={source} label={`Copy ${name}`} />
          <pre class="snippet" tabIndex={0}>
            {printable(source.replace(/\r\n/g, "\n"))}
          </pre>
        </>
      ))}
    </div>
  );
}

function Plan({ edits, host }: { edits: Edits; host?: Host }) {
  const runs =
    host?.plan(edits) ??
    edits.steps.map(({ execution_count, caution }) => ({
      prompt: `[${execution_count ?? " "}]`,
      excerpt: "",
      caution,
    }));
  const files = (fresh: boolean) =>
    edits.files.filter(({ base }) => (base === null) === fresh).map(({ path }) => `\`${path}\``);
  const edited = [...(edits.cells.length ? [counted(edits.cells.length, "cell")] : []), ...files(false)];
  const changes = Object.entries({ edits: edited, creates: files(true) })
    .filter(([, names]) => names.length)
    .map(([verb, names]) => `${verb} ${names.join(" and ")}`);
  const then = !runs.length ? "." : host && !host.kernelOnly ? ", then runs" : ". Afterwards, run";
  return (
    <div class="plan">
      <span>
        <Prose text={changes.join(", ").replace(/^./, (first) => first.toUpperCase()) + then} />
      </span>
      <ol aria-label="Cells that run again">
        {runs.map(({ prompt, excerpt }) => (
          <li>
            <code>
              <b>{prompt}</b> {clip(excerpt, 30)}
            </code>
          </li>
        ))}
      </ol>
      {runs.map(
        ({ prompt, caution }) =>
          caution && (
            <p class="caution">
              <b>! Cell {prompt}:</b> <Prose text={caution} />
            </p>
          ),
      )}
    </div>
  );
}

export function RepairBar({ repair, total, host }: { repair: Repair; total: number; host?: Host }) {
  const { button, outcome } = useApply(repair, host);
  const covered = repair.covers.length || total;
  const scope =
    covered < total ? `${covered} of ${total} findings` : total === 2 ? "both findings" : `all ${total} findings`;
  return (
    <section class="repair" aria-label="Repair">
      <div class="row">
        <div class="grow">
          <b>{total > 1 ? `One repair for ${scope}` : "A repair is ready"}</b>{" "}
          <span class={`tag ${repair.safety}`}>{SAFETY[repair.safety]}</span>
          <Plan edits={repair} host={host} />
        </div>
        {(!host || host.kernelOnly) && (
          <CopyButton class={host ? "" : "primary"} label="Copy diff" text={repair.diff} />
        )}
        {host && button("Apply all", "primary")}
      </div>
      {repair.notes.length > 0 && (
        <p class="note">
          <Prose text={repair.notes.join(" ")} />
        </p>
      )}
      {outcome}
      <Disclosure summary="All changes">
        {repair.diff && <Diff text={repair.diff} />}
        <div class="row">
          {repair.cells.map(({ id, after }, index) => {
            const count = repair.steps.find((step) => step.id === id)?.execution_count;
            return <CopyButton text={after} label={count ? `Copy cell [${count}]` : `Copy edited cell ${index + 1}`} />;
          })}
        </div>
      </Disclosure>
    </section>
  );
}

export function FixRow({ fix, open, advice, host }: { fix: Fix; open: boolean; advice: string; host?: Host }) {
  const { button, outcome } = useApply(fix, host);
  const [shown, setShown] = useState(open);
  const code = fix.snippet || fix.diff;
  const applicable = host && hasEdits(fix);
  return (
    <div class="fix">
      <div class="row">
        <div class="grow">
          {code ? (
            <button class="twisty" aria-expanded={shown} onClick={() => setShown(!shown)}>
              <Prose text={fix.title} />
            </button>
          ) : (
            <Prose text={fix.title} />
          )}{" "}
          <span class={`tag ${fix.safety}`}>{SAFETY[fix.safety]}</span>
        </div>
        {applicable && shown && button("Apply")}
        {code && !shown && <button onClick={() => setShown(true)}>Show fix</button>}
        {code && shown && <CopyButton text={code} />}
      </div>
      {fix.note && fix.note !== advice && (shown || !code) && (
        <p class="note">
          <Prose text={fix.note} />
        </p>
      )}
      {outcome}
      {shown && code && (fix.diff ? <Diff text={fix.diff} /> : <pre class="snippet">{printable(code)}</pre>)}
      {shown && hasEdits(fix) && <Plan edits={fix} host={host} />}
    </div>
  );
}
