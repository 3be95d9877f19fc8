import { flowPath } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { kindName } from "./controls.js";
import { icon } from "./icons.js";
import { paged } from "./values.js";

/** Each flow's name leads to `#/<section>/<its path>`. */
export function flowList(flows, section) {
  return paged(h("ul.flows", {}), flows, ({ path, name, kind, description, signature, error }) => {
    const chat = { href: `#/chat/${flowPath(path)}`, title: `Chat with ${name}`, "aria-label": `Chat with ${name}` };
    return h(
      "li",
      {},
      h(
        "a.flow",
        { href: `#/${section}/${flowPath(path)}`, title: description || path },
        h("b", {}, name),
        h("small", {}, `${kindName(kind)} · ${path}`),
        error && h("small.broken", { title: error }, error),
      ),
      signature?.chat && section !== "chat" && h("a.icon-button", chat, icon("chat")),
    );
  });
}
