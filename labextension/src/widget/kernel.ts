/** Apply, Undo and the live graph through the widget's own channel, which reaches the kernel but not the notebook's text. */
import { type Answer, type Handover, type Host, Refusal } from "../view/host";
import { type Edits, type Report, cellsToRun } from "../view/report";

type Reply = { id: string; error?: string };

export interface Channel {
  send(content: object): void;
  on(event: "msg:custom", listener: (reply: Reply) => void): void;
  off(event: "msg:custom", listener: (reply: Reply) => void): void;
}

function ask<Result = Handover>(channel: Channel, request: object): Promise<Result> {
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

export function kernelHost(channel: Channel, report: Report): Host {
  // The kernel has the whole report, so it is only told which fix is meant.
  const nameOf = (edits: Edits) =>
    report.findings
      .flatMap(({ fixes }, finding) => fixes.filter((fix) => fix === edits).map(({ title }) => ({ finding, title })))
      .at(0);
  return {
    kernelOnly: true,
    explore: (question) => ask<Answer>(channel, { action: "explore", ...question }),
    plan: (edits) =>
      cellsToRun(edits).map((id) => {
        const step = edits.steps.find((step) => step.id === id);
        return { prompt: `[${step?.execution_count ?? " "}]`, excerpt: "", caution: step?.caution ?? "" };
      }),
    async apply(edits) {
      const handover = await ask(channel, { action: "apply", ...nameOf(edits) });
      return { ...handover, undo: () => ask(channel, { action: "undo", ...nameOf(edits) }) };
    },
  };
}
