// A batch's lines, a page at a time. The service sorts and filters them.

import { path, remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { coalesced } from "../lib/timing.js";
import { columnTitle, keysOf, lineLink, offsetOf, PAGE, pager, valueCell } from "../parts/batch.js";
import { panel, searchBox, switcher } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { blank } from "../parts/notices.js";
import { table } from "../parts/table.js";

const STATUSES = [
  ["", "All"],
  ["succeeded", "Succeeded"],
  ["failed", "Failed"],
];

export async function lineList(name, query, signal) {
  const link = ({ line }) => lineLink(name, line);
  const sorted = (sort, descending) => change({ sort, descending });
  const [lines, pages] = [table({ key: ({ line }) => line, link, sorted }), h("footer.pager", {})];

  function change(changes) {
    query = remember({ offset: null, ...changes });
    refresh();
  }

  const refresh = coalesced(async () => {
    const [{ search, status, sort = "line", descending }, offset] = [query, offsetOf(query)];
    const found = await get(
      path`batches/${name}/lines`,
      { search, status, sort, descending, offset, limit: PAGE },
      signal,
    );
    const none = () => (search || status ? blank("No line matches", "Try other words, or all lines.") : noLines());
    lines.show(columns(found.lines, link), found.lines, none, { sort, descending });
    refill(pages, [offset, found.total], () => pager(offset, found.total, (to) => change({ offset: to || null })));
  });

  await refresh();
  const tools = [
    searchBox("Search the lines", query.search, (search) => change({ search }), signal),
    switcher("Status", STATUSES, query.status ?? "", (status) => change({ status })),
  ];
  return { element: panel("Lines", tools, lines.element, pages), refresh };
}

function columns(lines, link) {
  const side = (part, label) =>
    keysOf(lines.map((line) => line[part])).map((name) => ({
      title: columnTitle(label, name),
      sort: `${part}.${name}`,
      cell: (line) => valueCell(line[part]?.[name]),
    }));
  function first(line) {
    const state = line.error ? "failed" : "completed";
    return h(
      "a.status",
      { href: link(line), "data-state": state, title: `Open its trace (${state})` },
      icon(state),
      h("span", {}, line.line),
    );
  }
  return [
    { title: "Line", sort: "line", style: "tight", cell: first },
    ...side("inputs", "input"),
    ...side("outputs", "output"),
    lines.some((line) => line.error) && {
      title: "Error",
      style: "broken",
      cell: (line) => valueCell(line.error?.message),
    },
    lines.some((line) => line.tokens) && {
      title: "Tokens",
      sort: "tokens",
      style: "number",
      cell: (line) => count(line.tokens),
    },
    { title: "Time", sort: "seconds", style: "number", cell: (line) => duration(line.seconds * 1000) },
  ];
}

const noLines = () => blank("No lines here", "A line shows up as soon as it has ended.");
