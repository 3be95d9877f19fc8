// The trace of one line of a batch.

import { path } from "../lib/address.js";
import { get } from "../lib/api.js";
import { setTitle } from "../lib/dom.js";
import { batchLink } from "../parts/batch.js";
import { exportButton, recordedPage, startTrace } from "../trace/recorded.js";

export async function show(visit) {
  const [name, line] = visit.parts;
  const address = path`batches/${name}/lines/${line}/export`;
  const { run, timeline } = await get(address, {}, visit.signal);
  const events = timeline.map(([type, data]) => ({ type, data }));
  // A line that timed out, or whose worker died, has no last event.
  if (run.error && events.at(-1)?.type !== "error") {
    events.push({ type: "error", data: { timestamp: run.updated * 1000, error: { message: run.error } } });
  }
  setTitle(`Line ${line}`, name);
  const trail = [
    ["Batches", "#/batches"],
    [name, batchLink(name)],
  ];
  const head = { trail, title: `Line ${line}`, actions: exportButton(address, `${name}-${line}.json`) };
  return recordedPage(startTrace(run.flow), events, head, visit);
}
