// Small pieces that several pages share.

import { h } from "../lib/dom.js";
import { ago, moment } from "../lib/format.js";
import { debounced } from "../lib/timing.js";
import { icon } from "./icons.js";
import { toast } from "./notices.js";

const KINDS = { steps: "Step flow", board: "Board", code: "Python", dag: "DAG" };

export const kindName = (kind) => KINDS[kind] ?? "Flow";

export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Takes a run's status or a batch's, which is spelled as Prompt flow spells it. */
export function statusBadge(status) {
  const state = status === "Canceled" ? "cancelled" : status.toLowerCase();
  return h("span.status", { "data-state": state }, icon(state), h("span", {}, capitalized(state)));
}

export const when = (seconds) => h("time", { title: moment(seconds) }, ago(seconds));

export function button(picture, label, onclick) {
  return h("button.button", { type: "button", onclick }, picture && icon(picture), label);
}

export function iconButton(picture, label, onclick) {
  return h("button.icon-button", { type: "button", title: label, "aria-label": label, onclick }, icon(picture));
}

/** Nothing where the browser has no clipboard, as over plain http from another machine. */
export function copyButton(label, text) {
  const copy = () =>
    navigator.clipboard.writeText(text()).then(
      () => "Copied.",
      () => "The browser refused to copy.",
    );
  return navigator.clipboard && iconButton("copy", label, async () => toast(await copy()));
}

export function searchBox(label, value, changed, signal) {
  const oninput = debounced((event) => changed(event.target.value.trim()), 150, signal);
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

/** `options` are [value, label] pairs. */
export function choice(label, options, chosen, changed) {
  const each = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: (event) => changed(event.target.value) }, each);
}

/** A row of buttons of which one is pressed. */
export function switcher(label, options, chosen, changed) {
  const buttons = options.map(([value, text]) => {
    function onclick({ currentTarget }) {
      for (const each of buttons) each.ariaPressed = String(each === currentTarget);
      changed(value);
    }
    return h("button", { type: "button", "aria-pressed": String(value === chosen), onclick }, text);
  });
  return h("div.switcher", { role: "group", "aria-label": label }, buttons);
}

/** `pairs` are [name, value]. One with no value is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** `trail` is the [text, address] of each page above this one. */
export function heading({ trail = [], title, badge, actions, below }) {
  const links = trail.map(([text, href]) => h("a.crumb", { href }, text));
  const name = h("div.name", {}, links, h("h1", {}, title), badge);
  return h("header.heading", {}, name, h("div.actions", {}, actions), below && h("div.below", {}, below));
}

export function panel(title, tools, ...content) {
  const head = h("header", {}, h("h2", {}, title), h("div.tools", {}, tools));
  return h("section.panel", { "aria-label": title }, head, content);
}
