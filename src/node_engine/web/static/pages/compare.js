// Two batches side by side: metrics, the differences of their numbers, and then row by row.

import { path, remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, refill, setTitle } from "../lib/dom.js";
import { count, counted, number } from "../lib/format.js";
import { isObject } from "../lib/json.js";
import { coalesced } from "../lib/timing.js";
import {
  batchLink,
  brief,
  columnTitle,
  keysOf,
  lineLink,
  offsetOf,
  PAGE,
  pager,
  tile,
  valueCell,
} from "../parts/batch.js";
import { facts, heading, panel, switcher } from "../parts/controls.js";
import { blank } from "../parts/notices.js";
import { table } from "../parts/table.js";

const VIEWS = [
  ["", "Changed"],
  ["all", "All"],
];

export async function show({ parts: [a, b], query, signal }) {
  const [rows, pages] = [table({ key: ({ line }) => line }), h("footer.pager", {})];
  let found;

  function change(changes) {
    query = remember({ offset: null, ...changes });
    refresh();
  }

  const refresh = coalesced(async () => {
    const [offset, all] = [offsetOf(query), query.rows === "all"];
    found = await get(path`batches/${a}/compare/${b}`, { offset, limit: PAGE, changed: String(!all) }, signal);
    const total = all ? found.paired + found.only_a : found.changed;
    rows.show(columns(found), found.rows, () =>
      blank("Nothing changed", "Every line that both have gave the same outputs."),
    );
    refill(pages, [offset, total], () => pager(offset, total, (to) => change({ offset: to || null })));
  });

  await refresh();
  setTitle(`${a} and ${b}`);
  const below = facts([
    [side("a"), h("a", { href: batchLink(a) }, a)],
    [side("b"), h("a", { href: batchLink(b) }, b)],
    ["Only in A", found.only_a && count(found.only_a)],
    ["Only in B", found.only_b && count(found.only_b)],
    ["With other inputs", found.other_inputs && counted(found.other_inputs, "line")],
  ]);
  const actions = h("a.button", { href: path`#/batches/${b}/compare/${a}` }, "Swap A and B");
  const head = heading({ trail: [["Batches", "#/batches"]], title: "Comparison", actions, below });
  const views = switcher("Rows", VIEWS, query.rows ?? "", (to) => change({ rows: to }));
  return h(
    "div.page",
    {},
    head,
    h("dl.tiles", {}, tiles(found)),
    differences(found),
    panel("Lines", views, rows.element, pages),
  );
}

const side = (name) => h("span.side", { "data-side": name }, name.toUpperCase());

const signed = (value) => `${value > 0 ? "+" : value < 0 ? "−" : ""}${number(Math.abs(value))}`;

function tiles({ changed, paired, metrics }) {
  const shown = (value) => (value === null ? "none" : brief(value));
  return [
    tile("Changed lines", [count(changed), h("small", {}, ` of ${count(paired)}`)]),
    Object.entries(metrics).map(([name, { a, b, difference }]) =>
      tile(name, [
        h("small", {}, `${shown(a)} → `),
        shown(b),
        Boolean(difference) && h("span.delta", {}, signed(difference)),
      ]),
    ),
  ];
}

function differences({ outputs }) {
  const rows = Object.entries(outputs).map(([name, each]) => ({ name, ...each }));
  const numeric = (title, cell) => ({ title, cell, style: "number" });
  const verdict = ({ low, high }) =>
    low !== null && (low > 0 ? "B is higher" : high < 0 ? "B is lower" : "No clear difference");
  const means = table({ key: ({ name }) => name });
  const shown = [
    { title: "Output", cell: ({ name }) => h("b", {}, name) },
    { title: "Finding", cell: verdict },
    numeric("Mean of A", (row) => number(row.mean_a)),
    numeric("Mean of B", (row) => number(row.mean_b)),
    numeric("B − A", (row) => signed(row.difference)),
    numeric("95% interval", ({ low, high }) => low !== null && `${signed(low)} to ${signed(high)}`),
    numeric("Pairs", (row) => count(row.pairs)),
  ];
  means.show(shown, rows, () => null);
  return rows.length > 0 && panel("Numeric outputs", null, means.element);
}

function columns({ a, b, rows }) {
  const both = (render) => (row) =>
    h(
      "div.pair",
      {},
      ["a", "b"].map((which) => h("div", {}, render(row, which))),
    );
  const trace = (row, which) => {
    const href = lineLink(which === "a" ? a : b, row.line);
    return (
      (row[which] || row[`error_${which}`]) &&
      h("a", { href, title: `Open its trace in ${which.toUpperCase()}` }, side(which))
    );
  };
  const output = (name) => (row, which) => {
    const cell = valueCell(row[which]?.[name]);
    if (cell && canonical(row.a?.[name]) !== canonical(row.b?.[name])) cell.dataset.side = which;
    return cell;
  };
  const failures = {
    title: "Error",
    style: "broken",
    cell: both((row, which) => valueCell(row[`error_${which}`] ?? undefined)),
  };
  return [
    { title: "Line", style: "tight", cell: ({ line }) => line },
    ...keysOf(rows.map((row) => row.inputs)).map((name) => ({
      title: columnTitle("input", name),
      cell: (row) => valueCell(row.inputs[name]),
    })),
    { title: "Trace", style: "tight", cell: both(trace) },
    ...keysOf(rows.flatMap((row) => [row.a, row.b])).map((name) => ({
      title: columnTitle("output", name),
      cell: both(output(name)),
    })),
    rows.some((row) => row.error_a || row.error_b) && failures,
  ];
}

/** The order of an object's keys is no difference. */
function canonical(value) {
  const ordered = (each) =>
    Object.fromEntries(
      Object.keys(each)
        .sort()
        .map((key) => [key, each[key]]),
    );
  return JSON.stringify(value, (key, each) => (isObject(each) ? ordered(each) : each));
}
