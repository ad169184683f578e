/** Apply, Undo and the live graph through the widget's own channel, which reaches the kernel but not the notebook's text. */
import { type Answer, type Handover, type Host, type KernelOnly, Refusal } from "../view/host";
import { type Edits, type Report, cellsToRun } from "../view/report";

type Reply = { id: string; error?: string };

export interface Channel {
  send(content: object): void;
  get(name: "report" | "anchor"): string;
  get(name: "applies" | "rewrites"): boolean;
  get(name: "handovers"): Record<string, Handover | undefined>;
  on(event: "msg:custom" | "change:handovers", listener: (reply: Reply) => void): void;
  off(event: "msg:custom" | "change:handovers", listener: (reply: Reply) => void): void;
}

function ask<Result = void>(channel: Channel, request: object): Promise<Result> {
  const id = Math.random().toString(36);
  return new Promise((resolve, reject) => {
    const listen = (reply: Reply) => {
      if (reply.id !== id) return;
      channel.off("msg:custom", listen);
      if (reply.error) reject(new Refusal(reply.error));
      else resolve(reply as Result);
    };
    channel.on("msg:custom", listen);
    channel.send({ ...request, id });
  });
}

/** The kernel has the whole report, so it is only told which fix is meant. The composed repair has no name. */
function nameOf(edits?: Edits, report?: Report) {
  return report?.findings
    .flatMap(({ fixes }, finding) => fixes.filter((fix) => fix === edits).map(({ title }) => ({ finding, title })))
    .at(0);
}

export function kernelOnly(channel: Channel, report?: Report): KernelOnly {
  return {
    rewrites: channel.get("rewrites"),
    handover(edits) {
      const name = nameOf(edits, report);
      return channel.get("handovers")[name ? `${name.finding} ${name.title}` : "all"];
    },
    follow(listener) {
      channel.on("change:handovers", listener);
      return () => channel.off("change:handovers", listener);
    },
    undo: (edits) => ask(channel, { action: "undo", ...nameOf(edits, report) }),
  };
}

export function kernelHost(channel: Channel, report: Report): Host {
  return {
    kernelOnly: kernelOnly(channel, report),
    explore: (question) => ask<Answer>(channel, { action: "explore", ...question }),
    plan: (edits) =>
      cellsToRun(edits).map((id) => {
        const step = edits.steps.find((step) => step.id === id);
        return { prompt: `[${step?.execution_count ?? " "}]`, excerpt: "", caution: step?.caution ?? "" };
      }),
    apply: (edits) => ask(channel, { action: "apply", ...nameOf(edits, report) }),
  };
}
