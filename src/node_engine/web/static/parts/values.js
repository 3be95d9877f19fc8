// Shows any JSON value. What is long or deep is built only once it is asked for.

import { h } from "../lib/dom.js";
import { clipped, count, counted } from "../lib/format.js";
import { asText, isEmpty, isObject, typeOf } from "../lib/json.js";

const TEXT = 900;
const ITEMS = 50;

export function valueView(value, depth = 0) {
  const type = typeOf(value);
  if (type === "string") return textView(value);
  if (!["array", "object"].includes(type) || isEmpty(value)) return h("code.literal", {}, asText(value ?? null));
  if (type === "array" && value.length <= 12 && value.every(isBrief)) {
    return h(
      "span.chips",
      {},
      value.map((item) => h("span.chip", {}, asText(item))),
    );
  }
  return folded(value, depth);
}

/** An object's members one below the other, or else the value. */
export function membersView(value) {
  return isObject(value) && !isEmpty(value) ? list(Object.entries(value), 0) : valueView(value);
}

export const member = (name, ...content) => h("div.member", {}, h("dt", {}, name), h("dd", {}, content));

const isBrief = (item) => typeof item === "number" || (typeof item === "string" && item && item.length <= 24);

export function textView(text) {
  if (!text) return h("code.literal", {}, '""');
  if (text.length <= TEXT * 1.2) return h("span.text", {}, text);
  const onclick = () => view.replaceChildren(text);
  const more = h("button.more", { type: "button", onclick }, `Show all ${count(text.length)} characters`);
  const view = h("span.text", {}, clipped(text, TEXT), " ", more);
  return view;
}

function folded(value, depth) {
  const entries = Object.entries(value);
  const summary = h("summary", {}, counted(entries.length, Array.isArray(value) ? "item" : "key"));
  const view = h("details.folded", { open: depth < 2 && entries.length <= 8 }, summary);
  const build = () => view.open && view.children.length === 1 && view.append(list(entries, depth + 1));
  view.addEventListener("toggle", build);
  build();
  return view;
}

function list(entries, depth) {
  return paged(h("dl.members", {}), entries, ([name, each]) => member(name, valueView(each, depth)));
}

/** Appends the first items, and a button for more. */
export function paged(container, items, render, from = 0) {
  const until = from ? from * 4 : ITEMS;
  for (const item of items.slice(from, until)) container.append(render(item));
  if (items.length > until) {
    const onclick = ({ target }) => {
      target.remove();
      paged(container, items, render, until);
    };
    container.append(h("button.more", { type: "button", onclick }, `Show more of ${count(items.length - until)}`));
  }
  return container;
}
