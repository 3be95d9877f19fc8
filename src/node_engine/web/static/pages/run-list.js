// The recent runs, live, with their filters in the address.

import { go, path, remember, withQuery } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { ago, count, duration, shortId } from "../lib/format.js";
import { coalesced, poll } from "../lib/timing.js";
import { button, capitalized, choice, panel, searchBox, statusBadge, when } from "../parts/controls.js";
import { blank } from "../parts/notices.js";
import { table } from "../parts/table.js";

const PAGE = 50;
const STATUSES = ["running", "paused", "completed", "failed", "cancelled", "interrupted"];

const link = (run) => path`#/runs/${run.id}`;
const isOpen = (run) => run.status === "running" || run.status === "paused";

export async function runList(query, signal) {
  const runs = table({ key: (run) => run.id, link, state: (run) => [run, ago(run.created)] });
  const [flows, session, pages] = [h("span", {}), h("span.contents", {}), h("footer.pager", {})];
  const names = new Set(query.flow ? [query.flow] : []);

  function filter(changes) {
    query = remember({ ...changes, before: null });
    refresh();
  }

  function offer(more) {
    for (const name of more) if (name) names.add(name);
    const options = [["", "All flows"], ...[...names].sort().map((name) => [name, name])];
    if (flows.contains(document.activeElement)) return;
    refill(flows, options, () => choice("Flow", options, query.flow, (flow) => filter({ flow })));
  }

  const refresh = coalesced(async () => {
    const { search, flow, status, before } = query;
    const asked = { search, flow, status, before, session_id: query.session, limit: PAGE + 1, outputs: "false" };
    const found = await get("runs", asked, signal);
    const page = found.slice(0, PAGE);
    runs.show(columns(page), page, Object.keys(query).length ? noMatch : noRuns);
    offer(page.map((run) => run.flow));
    const clear = () => filter({ session: null });
    refill(
      session,
      query.session ?? "",
      () => query.session && button("failed", `Session ${shortId(query.session)}`, clear),
    );
    refill(pages, [query, found[PAGE] && page.at(-1).id], () => [
      before && h("a.button", { href: withQuery("#/", { ...query, before: null }) }, "Newest"),
      found[PAGE] && h("a.button", { href: withQuery("#/", { ...query, before: page.at(-1).id }) }, "Older"),
    ]);
  });

  await refresh();
  poll(refresh, signal);
  const statuses = [["", "Any status"], ...STATUSES.map((status) => [status, capitalized(status)])];
  const tools = [
    session,
    searchBox("Search by id, flow or session", query.search, (search) => filter({ search }), signal),
    flows,
    choice("Status", statuses, query.status, (status) => filter({ status })),
  ];
  return { element: panel("Runs", tools, runs.element, pages), offer };
}

function columns(runs) {
  const session = ({ id, session_id }) =>
    session_id !== id &&
    h("a.id", { href: withQuery("#/", { session: session_id }), title: session_id }, shortId(session_id));
  const tokens = (run) => run.usage.total_tokens && count(run.usage.total_tokens);
  return [
    { title: "Status", style: "tight", cell: (run) => statusBadge(run.status) },
    { title: "Flow", style: "main", cell: flowCell },
    { title: "Run", style: "tight optional", cell: (run) => h("span.id", {}, shortId(run.id)) },
    runs.some(session) && { title: "Session", style: "tight optional", cell: session },
    runs.some(tokens) && { title: "Tokens", style: "number optional", cell: tokens },
    {
      title: "Time",
      style: "number optional",
      cell: (run) => !isOpen(run) && duration((run.updated - run.created) * 1000),
    },
    { title: "Started", style: "number", cell: (run) => when(run.created) },
  ];
}

function flowCell(run) {
  const waits = run.pending.length > 0 && (run.pending[0].keys ? "needs a key" : "waits for an answer");
  const note = waits || (run.status !== "cancelled" && run.error) || (run.origin === "fork" && "fork");
  return [h("a", { href: link(run) }, run.flow || "(not loaded)"), note && h("small", { title: note }, note)];
}

const noRuns = () =>
  blank("No runs yet", "Start one of the flows. Runs from the command line and the API show up here too.");

const noMatch = () =>
  blank(
    "No run matches",
    "Try other words, or fewer filters.",
    button(null, "Show all runs", () => go("#/")),
  );
