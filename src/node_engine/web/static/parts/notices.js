// What is shown in place of content, or on top of it.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

export function blank(title, text, ...actions) {
  return h("div.blank", {}, h("h2", {}, title), h("p", {}, text), actions.length > 0 && h("div.actions", {}, actions));
}

export function problem(...content) {
  return h("div.problem", { role: "alert" }, icon("interrupted"), h("div", {}, content));
}

export function toast(text) {
  const element = h("div.toast", {}, text);
  document.querySelector("#toasts").replaceChildren(element);
  setTimeout(() => element.remove(), 3000 + 40 * text.length);
}
