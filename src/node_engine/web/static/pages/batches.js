// The batches, newest first. Two can be ticked to compare them.

import { go, path, remember, withQuery } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, refill, setTitle } from "../lib/dom.js";
import { ago, count, duration } from "../lib/format.js";
import { coalesced, poll } from "../lib/timing.js";
import { batchLink, brief, PAGE, progress } from "../parts/batch.js";
import { button, panel, statusBadge, switcher, when } from "../parts/controls.js";
import { blank } from "../parts/notices.js";
import { table } from "../parts/table.js";

export async function show({ query, signal }) {
  const ticked = new Map();
  const batches = table({
    key: ({ id }) => id,
    link: ({ name }) => batchLink(name),
    state: (each) => [each, ago(each.created)],
  });
  const pages = h("footer.pager", {});
  const compare = button(null, "Compare", () => {
    const [older, newer] = [...ticked.keys()].sort((a, b) => ticked.get(a) - ticked.get(b));
    go(path`#/batches/${older}/compare/${newer}`);
  });
  Object.assign(compare, { disabled: true, title: "Tick two batches" });

  function tick({ name, id }) {
    function onchange() {
      if (!ticked.delete(name)) ticked.set(name, id);
      compare.disabled = ticked.size !== 2;
    }
    return h("input", { type: "checkbox", checked: ticked.has(name), "aria-label": `Compare ${name}`, onchange });
  }

  const columns = [
    { title: "", style: "tight", cell: tick },
    { title: "Status", style: "tight", cell: (batch) => statusBadge(batch.status) },
    {
      title: "Batch",
      cell: (batch) => [h("a", { href: batchLink(batch.name) }, batch.display_name), h("small", {}, batch.flow_name)],
    },
    { title: "Lines", style: "optional", cell: (batch) => h("div.lines", {}, progress(batch), count(batch.total)) },
    { title: "Metrics", style: "main optional", cell: metrics },
    { title: "Time", style: "number optional", cell: (batch) => duration(batch.seconds * 1000) },
    { title: "Started", style: "number optional", cell: (batch) => when(batch.created) },
  ];

  const refresh = coalesced(async () => {
    const found = await get("batches", { before: query.before, archived: query.archived, limit: PAGE + 1 }, signal);
    batches.show(columns, found.slice(0, PAGE), query.archived ? noneArchived : none);
    const older = found[PAGE] && withQuery("#/batches", { ...query, before: found[PAGE - 1].id });
    refill(pages, [older], () => older && h("a.button", { href: older }, "Older"));
  });

  await refresh();
  poll(refresh, signal);
  setTitle("Batches");
  const shelf = switcher(
    "Show",
    [
      ["", "Current"],
      ["true", "Archived"],
    ],
    query.archived ?? "",
    (archived) => {
      query = remember({ archived, before: null });
      refresh();
    },
  );
  return h("div.page", {}, h("h1.unseen", {}, "Batches"), panel("Batches", [shelf, compare], batches.element, pages));
}

function metrics(batch) {
  const first = Object.entries(batch.metrics).slice(0, 4);
  return first.map(([name, value]) => h("span.metric", {}, h("span", {}, name), brief(value)));
}

function none() {
  const command = h("code", {}, "node-engine run create --flow FLOW --data rows.jsonl");
  return blank("No batches yet", ["A batch runs a flow on every row of a data file. Start one with ", command]);
}

const noneArchived = () =>
  blank("No archived batches", ["Put one away with ", h("code", {}, "node-engine run archive")]);
