/** Asks `ipython_pickleviz.bridge` in the kernel to touch files and live objects, which the browser cannot reach. */
import type { NotebookPanel } from "@jupyterlab/notebook";
import { Refusal } from "../view/host";

/** The kernel is not the one that made the report, so the objects and the folder of the check are gone. */
export class StaleKernel extends Refusal {}

interface Reply {
  result?: unknown;
  error?: string;
  stale?: boolean;
}

interface Evaluated {
  status: string;
  ename?: string;
  evalue?: string;
  data?: { "text/plain": string };
}

const PAUSE_MS = 50;

/**
 * Evaluates expressions without output, history or a new execution count.
 * When a cell raises, the kernel aborts the requests behind it without running them, so ours is then sent again.
 */
async function request(panel: NotebookPanel, user_expressions: Record<string, string>) {
  const kernel = panel.sessionContext.session?.kernel;
  if (!kernel) throw new Refusal("This notebook has no kernel. Start one, and run the check again.");
  const silently = { code: "", silent: true, stop_on_error: false, user_expressions };
  try {
    for (;;) {
      const { content } = await kernel.requestExecute(silently).done;
      // The protocol says "abort", and ipykernel says "aborted".
      if (!content.status.startsWith("abort")) return content;
      await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    }
  } catch {
    throw new StaleKernel("The kernel stopped or restarted before it answered, so it needs a fresh check.");
  }
}

/** Waits until the kernel runs cells again, after one that raised. */
export async function untilKernelAccepts(panel: NotebookPanel): Promise<void> {
  await request(panel, {});
}

/** Returns the `repr` of an expression. */
async function evaluate(panel: NotebookPanel, expression: string): Promise<string> {
  const content = await request(panel, { value: expression });
  const value = content.status === "ok" ? (content.user_expressions.value as Evaluated | undefined) : undefined;
  if (value?.ename === "ModuleNotFoundError") {
    throw new Refusal("This kernel does not have `ipython-pickleviz`. Install it in the kernel's environment.");
  }
  if (value?.status === "error") throw new Error(`The kernel raised ${value.ename}: ${value.evalue}`);
  if (!value?.data) throw new Refusal("The kernel did not answer. Wait until it is idle, and try again.");
  return value.data["text/plain"];
}

export async function callBridge(panel: NotebookPanel, action: string, details: object = {}): Promise<unknown> {
  // A JSON string is also a Python string literal.
  const literal = JSON.stringify(JSON.stringify({ action, ...details }));
  const bridge = "__import__('importlib').import_module('ipython_pickleviz.bridge')";
  const encoded = await evaluate(panel, `${bridge}.handle(${literal})`);
  const reply = JSON.parse(atob(encoded.slice(1, -1))) as Reply;
  if (reply.error) throw reply.stale ? new StaleKernel(reply.error) : new Refusal(reply.error);
  return reply.result;
}
