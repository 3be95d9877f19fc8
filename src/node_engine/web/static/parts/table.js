// A table that can be shown again and again: only the rows that changed are built anew.

import { go } from "../lib/address.js";
import { fill, h, keyed, refill } from "../lib/dom.js";
import { icon } from "./icons.js";

/**
 * A column is `{title, cell(row), style?, sort?}`, where `style` is a class for its cells.
 * `link(row)` is where a click on the row leads. `sorted(sort, descending)` hears of a click on a heading.
 */
export function table({ key, link, sorted, state = (row) => row }) {
  const [head, body] = [h("thead", {}), h("tbody", {})];
  const [grid, empty] = [h("table.table", {}, head, body), h("div", {})];
  let columns = [];

  function create(row) {
    const onclick = ({ target }) =>
      target.closest("a, button, input, label") || !getSelection().isCollapsed || go(link(row));
    return h(link ? "tr.leads" : "tr", { onclick: link && onclick });
  }
  function update(element, row) {
    refill(element, [state(row), head.shownState], () =>
      columns.map(({ cell, style }) => h("td", { class: style }, cell(row))),
    );
  }
  function heading({ title, style, sort }, order) {
    if (!sort) return h("th", { class: style }, title);
    const direction = order.sort === sort && (order.descending ? "descending" : "ascending");
    const onclick = () => sorted(sort, direction === "ascending");
    const button = h("button", { type: "button", onclick }, title, icon("chevron"));
    return h("th", { class: style, "aria-sort": direction }, button);
  }
  const showRows = keyed(body, { key, create, update });

  /** `nothing()` is shown when there are no rows. */
  function show(given, rows, nothing, order = {}) {
    columns = given.filter(Boolean);
    const names = columns.map(({ title, sort }) => sort ?? [title].flat().at(-1));
    refill(head, [names, order], () =>
      h(
        "tr",
        {},
        columns.map((column) => heading(column, order)),
      ),
    );
    showRows(rows);
    grid.hidden = !rows.length;
    const notice = rows.length ? null : nothing();
    if (empty.textContent !== notice?.textContent) fill(empty, notice);
  }
  return { element: h("div.wide", {}, grid, empty), show };
}
