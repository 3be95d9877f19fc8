// The service parses Markdown into a tree, from which only these elements are built.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { coalesced, sleep, unlessAway } from "../lib/timing.js";
import { copyButton } from "./controls.js";

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote code em strong s br hr thead tbody tr th td".split(" "));

const waiting = new Map();

// One request serves every element that has changed since the last.
const renderWaiting = coalesced(async () => {
  const taken = [...waiting];
  waiting.clear();
  const trees = await post("pages/markdown", { texts: taken.map(([, text]) => text) }).catch(unlessAway);
  taken.forEach(([element, text], index) => fill(element, trees ? trees[index].map(build) : text));
  await sleep(40);
});

export function showMarkdown(element, text) {
  if (element.markdown === text) return;
  element.markdown = text;
  waiting.set(element, text);
  renderWaiting();
}

function build(node) {
  if (typeof node === "string") return node;
  const children = node.children.map(build);
  if (node.tag === "a" && /^(https?|mailto):/i.test(node.href)) {
    return h("a", { href: node.href, title: node.href, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  if (node.tag === "pre") {
    return h(
      "div.listing",
      {},
      h("pre", {}, children),
      copyButton("Copy the code", () => children.join("")),
    );
  }
  if (node.tag === "table") return h("div.wide", {}, h("table", {}, children));
  const style = node.align && { textAlign: node.align };
  return h(TAGS.has(node.tag) ? node.tag : "span", { start: node.start, style }, children);
}
