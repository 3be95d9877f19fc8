// What the pages of batches share.

import { path } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { clipped, count, number } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { button } from "./controls.js";

export const PAGE = 50;

const MAX_COLUMNS = 12; // of inputs, and of outputs; a line's own page has them all

export const batchLink = (name) => path`#/batches/${name}`;

export const lineLink = (name, line) => path`#/batches/${name}/lines/${line}`;

export const brief = (value) => (typeof value === "number" ? number(value) : clipped(asText(value), 200));

export const valueCell = (value) =>
  value !== undefined && h("span.cell", { title: clipped(asText(value), 1000) }, exactly(value));

const exactly = (value) => (Number.isInteger(value) || asText(value).length <= 10 ? asText(value) : brief(value));

/** The keys of these objects, in the order that they first come. */
export const keysOf = (objects) =>
  [...new Set(objects.flatMap((each) => Object.keys(each ?? {})))].slice(0, MAX_COLUMNS);

export const columnTitle = (side, name) => [h("small", {}, side), name];

export function progress({ done, failed, total }) {
  const part = (state, lines) =>
    h("span", { "data-state": state, style: { width: `${(100 * lines) / (total || 1)}%` } });
  const attributes = { role: "progressbar", "aria-label": "Lines", "aria-valuenow": done, "aria-valuemax": total };
  return h("div.progress", attributes, part("completed", done - failed), part("failed", failed));
}

export function tile(name, value, ...more) {
  return h("div.tile", {}, h("dt", { title: name }, name), h("dd", {}, value), more);
}

export function offsetOf(query) {
  return /^\d{1,12}$/.test(query.offset) ? Number(query.offset) : 0;
}

export function pager(offset, total, move) {
  const step = (label, to) =>
    Object.assign(
      button(null, label, () => move(to)),
      { disabled: to === offset || to >= total },
    );
  const range = `${count(Math.min(offset + 1, total))}–${count(Math.min(offset + PAGE, total))} of ${count(total)}`;
  return total > 0 && [h("span", {}, range), step("Previous", Math.max(0, offset - PAGE)), step("Next", offset + PAGE)];
}
