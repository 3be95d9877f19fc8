// What every page that shows a trace has.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { button, facts, heading, kindName, statusBadge } from "../parts/controls.js";
import { Trace } from "./trace.js";
import { TraceView } from "./view.js";

export function startTrace(name, changes = []) {
  const trace = new Trace(name);
  trace.changes = new Map(changes.map(([path, values]) => [path.join("-"), values]));
  return trace;
}

export function traceFacts(trace) {
  const { root } = trace;
  return [
    ["Kind", root.kind && kindName(root.kind)],
    ["Time", root.end !== null && duration(trace.took(root))],
    ["Nodes", trace.nodes && count(trace.nodes)],
    ["Tokens", root.tokens && count(root.tokens)],
  ];
}

/** A plain link could not send the token. */
export function exportButton(address, name) {
  return button("download", "Export", async () => {
    const href = URL.createObjectURL(await (await request(address)).blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

/** The page of a run that will not change: an export, or a line of a batch. `head` goes to `heading`. */
export function recordedPage(trace, events, { more = [], ...head }, { query, signal }) {
  for (const event of events) trace.add(event);
  // Breadboard's exports stop at the end of the top graph.
  const last = events.at(-1);
  if (last?.type === "graphend" && !last.data.path.length) trace.add({ ...last, type: "end" });
  trace.setAbandoned(true);
  const view = new TraceView(trace, { query, signal });
  view.update();
  const below = facts([...traceFacts(trace), ...more]);
  return h(
    "div.page.full",
    {},
    heading({ title: trace.root.name, badge: statusBadge(trace.root.state), below, ...head }),
    view.element,
  );
}
