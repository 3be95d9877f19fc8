// Starts a flow: from a form made from its signature, or from its JSON, edited here.

import { flowPath, go, path, remember } from "../lib/address.js";
import { get, post, Refusal } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { isObject, parse, pretty } from "../lib/json.js";
import { debounced } from "../lib/timing.js";
import { button, facts, heading, kindName, panel, switcher } from "../parts/controls.js";
import { form, schemaFields } from "../parts/form.js";
import { icon } from "../parts/icons.js";
import { Picture } from "../trace/figure.js";
import { Graph } from "../trace/graph.js";

const STARTER = {
  key: "greeting",
  context: { greeting: "Hello" },
  flow: [
    { key: "ask", name: "AskUser", config: { question: "What is your name?", target: "name" } },
    { key: "greet", name: "SetValues", config: { values: { reply: "{{greeting}}, {{name}}." } } },
  ],
};

export async function show({ parts: [file], query, signal }) {
  const flow = file ? await get(`flows/${flowPath(file)}`, {}, signal) : null;
  const [picture, body] = [h("div.contents", {}), h("div.padded", {})];
  const session = h("input", { id: "session", placeholder: "A new one", value: query.session });
  const sessionField = h("div.field.inline", {}, h("label", { for: "session" }, "Session"), session);

  function draw(outline) {
    const graph = new Graph(new Picture(outline), signal);
    return graph.update().then(() => fill(picture, graph.element));
  }

  async function start(chosen, inputs) {
    const run = await post("runs", { flow: chosen, inputs, session_id: session.value.trim() || null, wait: false });
    go(path`#/runs/${run.id}`);
  }

  const fields = flow && schemaFields(flow.signature.inputs);
  let editor;

  async function showTab(tab) {
    if (tab === "json") {
      const saved = () => get(`pages/definitions/${flowPath(file)}`, {}, signal).then((found) => found.definition);
      editor ??= definitionEditor(file ?? "", pretty(file ? await saved() : STARTER), draw, signal);
      return fill(
        body,
        form([editor.element, sessionField], "Run", () => start(editor.read()), editor.reset),
      );
    }
    // A board is asked for its inputs, so it needs them all. The other kinds have their own defaults.
    const inputs = () => (flow.kind !== "board" ? fields.edits() : fields.elements.length ? fields.values() : null);
    const shown = fields.elements.length ? fields.elements : h("p.help", {}, "This flow takes no inputs.");
    return fill(
      body,
      form([shown, sessionField], "Run", () => start(file, inputs())),
    );
  }

  const isEditable = flow?.kind === "steps";
  const tab = !flow || (isEditable && query.tab === "json") ? "json" : "";
  const tabs =
    isEditable &&
    switcher(
      "View",
      [
        ["", "Form"],
        ["json", "Edit JSON"],
      ],
      tab,
      (to) => showTab(remember({ tab: to }).tab),
    );
  if (flow) await draw(flow.outline);
  await showTab(tab);
  setTitle(flow?.name ?? "New step flow");
  return h("div.page.full", {}, flowHeading(flow), h("div.starter", {}, panel("Start a run", tabs, body), picture));
}

function flowHeading(flow) {
  const trail = [["Flows", "#/"]];
  if (!flow) return heading({ trail, title: "New step flow" });
  const actions = [
    h("a.button", { href: path`#/?flow=${flow.name}` }, "Its runs"),
    flow.signature.chat && h("a.button", { href: `#/chat/${flowPath(flow.path)}` }, icon("chat"), "Chat"),
  ];
  const below = [
    flow.description && h("p", {}, flow.description),
    facts([
      ["Kind", kindName(flow.kind)],
      ["File", flow.path],
    ]),
  ];
  return heading({ trail, title: flow.name, actions, below });
}

/** Edits are kept for the tab, so they are still there on coming back from the run. The file is never changed. */
function definitionEditor(file, original, draw, signal) {
  const key = `node-engine.draft.${file}`;
  const text = h("textarea.code.editor", { "aria-label": "Definition", spellcheck: "false", wrap: "off" });
  const note = h("p.help", { role: "status" });
  const reset = button(null, "Undo all edits", () => changed((text.value = original)));

  function read() {
    try {
      const definition = parse(text.value);
      if (isObject(definition)) return definition;
    } catch (error) {
      throw new Refusal(422, `This is not JSON yet. ${error.message}.`);
    }
    throw new Refusal(422, "A step flow is an object, with `key` and `flow`.");
  }

  async function redraw() {
    try {
      const outline = await post("pages/outline", { definition: read() }, signal);
      if (outline.nodes.length) await draw(outline);
      note.textContent = file
        ? "It runs as it is written here. The file is not changed."
        : "It runs as it is written here.";
    } catch (error) {
      note.textContent = error.message;
    }
  }

  const redrawSoon = debounced(redraw, 300, signal);
  function changed() {
    reset.hidden = text.value === original;
    redrawSoon();
    sessionStorage.removeItem(key);
    if (!reset.hidden && text.value.length < 1e6) sessionStorage.setItem(key, text.value);
  }

  text.value = sessionStorage.getItem(key) ?? original;
  text.addEventListener("input", changed);
  reset.hidden = text.value === original;
  redraw();
  return { element: [text, note], read, reset };
}
