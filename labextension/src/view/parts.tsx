/** Small pieces that every section uses. */
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Verdict } from "./report";
import { MARKS, keepUnits, printable } from "./words";

/** Text in which backticks mark code. */
export function Prose({ text }: { text: string }) {
  const parts = printable(text).split(/`([^`]+)`/);
  return <>{parts.map((part, index) => (index % 2 ? <code>{part}</code> : keepUnits(part)))}</>;
}

export function Mark({ verdict }: { verdict: Verdict }) {
  return (
    <span class={`mark ${verdict}`} aria-hidden="true">
      {MARKS[verdict]}
    </span>
  );
}

/** Renders its content only while it is open. */
export function Disclosure(props: {
  summary: ComponentChildren;
  children: ComponentChildren;
  open?: boolean;
  class?: string;
}) {
  const [open, setOpen] = useState(props.open ?? false);
  useEffect(() => setOpen((was) => was || !!props.open), [props.open]);
  return (
    <details class={props.class} open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{props.summary}</summary>
      {open && props.children}
    </details>
  );
}

export function Facts({ rows }: { rows: [string, string][] }) {
  return (
    <dl>
      {rows
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <>
            <dt>{name}</dt>
            <dd>{printable(value)}</dd>
          </>
        ))}
    </dl>
  );
}

export function Diff({ text }: { text: string }) {
  const lines = text.replace(/\r\n/g, "\n").trimEnd().split("\n");
  const isHeader = (index: number) => lines[index]?.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ");
  const row = (line: string, index: number) => {
    if (isHeader(index)) return null;
    if (isHeader(index - 1)) return <div class="file">{printable(line.slice(4))}</div>;
    if (line.startsWith("@@")) return isHeader(index - 2) ? null : <div class="gap">⋯</div>;
    return <div class={{ "+": "added", "-": "removed" }[line.charAt(0)]}>{printable(line) || " "}</div>;
  };
  return (
    <pre class="diff" tabIndex={0} role="group" aria-label="Changes">
      <div>{lines.map(row)}</div>
    </pre>
  );
}

async function copyText(text: string, button: HTMLElement): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A server reached over plain HTTP has no clipboard API, and some frames are denied it.
    const area = Object.assign(document.createElement("textarea"), { value: text, className: "offscreen" });
    button.after(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    button.focus();
    return copied;
  }
}

export function CopyButton({ text, label = "Copy", class: kind }: { text: string; label?: string; class?: string }) {
  const [outcome, setOutcome] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setOutcome(""), 2000);
    return () => clearTimeout(timer);
  }, [outcome]);
  const copy = async (button: HTMLElement) => setOutcome((await copyText(text, button)) ? "Copied" : "Copy failed");
  return (
    <button class={kind} aria-live="polite" onClick={(event) => void copy(event.currentTarget)}>
      {outcome || label}
    </button>
  );
}
