// The root's flows, and the recent runs.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { panel, searchBox } from "../parts/controls.js";
import { flowList } from "../parts/flow-list.js";
import { icon } from "../parts/icons.js";
import { blank } from "../parts/notices.js";
import { runList } from "./run-list.js";

const FEW = 8; // flows, which need no search

export async function show({ query, signal, served }) {
  // Signatures need the flows' Python imported, which may take long, so the page does not wait for them.
  let [flows, runs] = await Promise.all([get("flows", { signatures: "false" }, signal), runList(query, signal)]);
  const list = h("div.flow-list", {});
  let words = "";

  function render(search = words) {
    words = search.toLowerCase();
    const found = flows.filter((flow) => `${flow.name} ${flow.path}`.toLowerCase().includes(words));
    const none = words
      ? blank("No flow matches", "Flows are found by name and path.")
      : blank("No flows in this folder", "Add a step flow, board, DAG or prompty file, or try one with New.");
    fill(list, found.length ? flowList(found, "flows") : none);
  }

  render();
  get("flows", {}, signal).then((described) => {
    flows = described;
    render();
    runs.offer(flows.map((flow) => flow.name));
  });
  const chat =
    served && h("a.served", { href: "#/chat" }, icon("chat"), h("span", {}, "Chat with ", h("b", {}, served)));
  const search = flows.length > FEW && h("div.finder", {}, searchBox("Find a flow", "", render, signal));
  const create = h("a.button", { href: "#/new" }, icon("plus"), "New");
  return h("div.page.home", {}, h("h1.unseen", {}, "Home"), panel("Flows", create, chat, search, list), runs.element);
}
