/** Fixes and the composed repair: what they change, what they run, and the button that does it. */
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Handover, type Host, type KernelOnly, Refusal, messageOf } from "./host";
import { CopyButton, Diff, Disclosure, Mark, Prose } from "./parts";
import { type Edits, type Fix, type Repair, type Report, hasEdits } from "./report";
import { SAFETY, clip, counted, isAboutComparing, numbered, printable, repairNotes, say } from "./words";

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

/** What the kernel says has come of these edits. It changes as cells run. */
function useHandover(kernel?: KernelOnly, edits?: Edits) {
  const [handover, setHandover] = useState(kernel?.handover(edits));
  useEffect(() => {
    const renew = () => setHandover(kernel?.handover(edits));
    renew();
    return kernel?.follow(renew);
  }, [kernel, edits]);
  return handover;
}

/** The Apply button, and what came of pressing it. */
function useApply(edits: Edits, host?: Host) {
  const { busy, run, alert } = useAction();
  const kernel = host?.kernelOnly;
  const handover = useHandover(kernel, edits);
  const applied = !!handover?.undoable;
  const button = (label: string, kind?: string) =>
    kernel && applied ? (
      <button aria-disabled={busy} onClick={() => run(() => kernel.undo(edits))}>
        Undo
      </button>
    ) : (
      <button class={kind} aria-disabled={busy} onClick={() => run(async () => host?.apply(edits))}>
        {busy ? "Applying…" : label}
      </button>
    );
  const outcome = (
    <>
      {alert}
      {busy && kernel && !applied && <p class="note">{say("waitsForKernel")}</p>}
      {handover && !busy && <Outcome {...handover} />}
    </>
  );
  return { button, outcome, applied };
}

function Outcome({ done, todo, waiting, cells, children }: Handover & { children?: ComponentChildren }) {
  return (
    <div class="handover" role="status">
      <div class="row">
        <p class="grow">
          <Prose text={done} />
        </p>
        {children}
      </div>
      {todo && <b>{todo}</b>}
      {waiting && <p class="note">{waiting}</p>}
      {cells.map(([name, source]) => (
        <div class="cell" key={name}>
          <CopyButton text={source} label={`Copy ${name}`} />
          <Disclosure summary={<code>{clip(firstLineOfCode(source), 60)}</code>}>
            <pre class="snippet" tabIndex={0}>
              {printable(source.replace(/\r\n/g, "\n"))}
            </pre>
          </Disclosure>
        </div>
      ))}
    </div>
  );
}

function firstLineOfCode(source: string): string {
  return /^(?!%%|#|import |from )\S.*/m.exec(source)?.[0] ?? source.trim();
}

/** Takes the place of a report whose cell has run again, so that Undo stays at hand. */
export function HandoverBar({ kernel }: { kernel: KernelOnly }) {
  const { busy, run, alert } = useAction();
  const handover = useHandover(kernel);
  if (!handover) return null;
  return (
    <section aria-label="Repair">
      <Outcome {...handover}>
        {handover.undoable && (
          <button aria-disabled={busy} onClick={() => run(() => kernel.undo())}>
            Undo
          </button>
        )}
      </Outcome>
      {alert}
    </section>
  );
}

/** What Apply will do here, up to the cells that run afterwards. */
function planText({ cells, files }: Edits, runs: boolean, host?: Host): string {
  const kernel = host?.kernelOnly;
  const paths = (fresh: boolean) =>
    files.filter(({ base }) => (base === null) === fresh).map(({ path }) => `\`${path}\``);
  const count = counted(cells.length, "cell");
  const edited = [...(cells.length && !kernel ? [count] : []), ...paths(false)];
  const changes = Object.entries({ repairs: kernel ? ["the kernel"] : [], edits: edited, creates: paths(true) })
    .filter(([, names]) => names.length)
    .map(([verb, names]) => `${verb} ${names.join(" and ")}`);
  if (kernel && cells.length) {
    const when = cells.length > 1 ? "they next run" : "it next runs";
    changes.push(kernel.rewrites ? `and rewrites ${count} when ${when}` : `and gives you ${count} to paste`);
  }
  const then = !runs ? "." : host && !kernel ? ", then runs" : ". Afterwards, run";
  return changes.join(", ").replace(/^./, (first) => first.toUpperCase()) + then;
}

function Plan({ edits, host }: { edits: Edits; host?: Host }) {
  const runs =
    host?.plan(edits) ??
    edits.steps.map(({ execution_count, caution }) => ({
      prompt: `[${execution_count ?? " "}]`,
      excerpt: "",
      caution,
    }));
  return (
    <div class="plan">
      <span>
        <Prose text={planText(edits, runs.length > 0, host)} />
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

export function RepairBar({ repair, report, host }: { repair: Repair; report: Report; host?: Host }) {
  const total = report.findings.length;
  const notes = repairNotes(report, repair).map((note) => (
    <p class="note">
      <Prose text={note} />
    </p>
  ));
  const needsReview = repair.safety !== "safe" && notes.length > 0;
  const { button, outcome, applied } = useApply(repair, host);
  const isPartial = repair.covers.length > 0 && repair.covers.length < total;
  const whole = total === 2 ? "both findings" : `all ${total} findings`;
  const heading = isPartial ? `A repair for ${numbered(repair.covers)} only` : `One repair for ${whole}`;
  return (
    <section class="repair" aria-label="Repair">
      <div class="row">
        <div class="grow">
          <b>{total > 1 ? heading : `A repair is ${applied ? "applied" : "ready"}`}</b>{" "}
          <span class={`tag ${repair.safety}`}>{SAFETY[repair.safety]}</span>
          {!applied && <Plan edits={repair} host={host} />}
        </div>
        {(!host || host.kernelOnly) && (
          <CopyButton class={host ? "" : "primary"} label="Copy diff" text={repair.diff} />
        )}
        {host && button("Apply all", "primary")}
      </div>
      {needsReview && !applied && <p class="caution">{say("beforeRepair")}</p>}
      {needsReview && notes}
      {!applied &&
        repair.notes.filter(isAboutComparing).map((note) => (
          <p class="caution">
            <Mark verdict="warns" /> <Prose text={note} />
          </p>
        ))}
      {outcome}
      <Disclosure summary={say("allChanges")} open={report.verbose}>
        {!needsReview && notes}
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
  const { button, outcome, applied } = useApply(fix, host);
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
        {applicable && (shown || applied) && button("Apply")}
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
      {shown && hasEdits(fix) && !applied && <Plan edits={fix} host={host} />}
    </div>
  );
}
