/** What each worker sent: a lane for each, with its first batches in order. `render/lanes.py` says the same. */
import type { Batch, Lane } from "./report";
import { LANE_ENDS, clip, grouped, say } from "./words";

const LONGEST = 40;
const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/** `report.css` has so many colours for repeats. */
const COLOURS = 6;

export function Lanes({ lanes }: { lanes: Lane[] }) {
  const hasEpochs = new Set(lanes.map(({ epoch }) => epoch)).size > 1;
  const batches = lanes.flatMap((lane) => lane.batches);
  // All batches are equally wide, so that those of one turn stand below each other.
  const longest = Math.max(0, ...batches.map(({ items }) => clip(items, LONGEST).length));
  const hasRepeats = batches.some(({ repeat }) => repeat !== null);
  const caption = hasRepeats ? "lanesWithRepeats" : "lanes";
  return (
    <figure class="lanes" style={{ "--batch": `calc(${longest}ch + ${hasRepeats ? 36 : 16}px)` }}>
      <figcaption class="muted">{say(batches.length ? caption : "lanesWithoutBatches")}</figcaption>
      {lanes.map((lane) => {
        const name = say(hasEpochs ? "laneInEpoch" : "lane", { worker: lane.worker, epoch: lane.epoch });
        const rest = restText(lane);
        return (
          <>
            <span class="lane" aria-hidden="true">
              {name}
            </span>
            <ol role="list" aria-label={name}>
              {lane.batches.map((batch) => (
                <BatchBox batch={batch} />
              ))}
              {rest && <li class="muted">{rest}</li>}
              {lane.end && <li class={`end ${lane.end === "waits" ? "warns" : "fails"}`}>{endText(lane)}</li>}
            </ol>
          </>
        );
      })}
    </figure>
  );
}

function BatchBox({ batch: { items, repeat } }: { batch: Batch }) {
  const indices = <span>{clip(items, LONGEST)}</span>;
  if (repeat === null) return <li class="batch">{indices}</li>;
  const turn = Math.floor(repeat / LETTERS.length);
  const mark = LETTERS.charAt(repeat % LETTERS.length) + (turn ? String(turn + 1) : "");
  return (
    <li class={`batch repeat${repeat % COLOURS}`}>
      <b role="img" aria-label={say("repeat", { mark })}>
        {mark}
      </b>
      {indices}
    </li>
  );
}

function restText({ batches, more, end }: Lane): string {
  if (more) return say(batches.length ? "moreBatches" : "onlyCounted", { count: grouped(more) });
  return batches.length || end ? "" : say("noBatch");
}

function endText({ end, last_item }: Lane): string {
  if (!end) return "";
  return last_item ? say("endsAt", { end: LANE_ENDS[end], item: clip(last_item, 2 * LONGEST) }) : LANE_ENDS[end];
}
