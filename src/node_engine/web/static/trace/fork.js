import { go, path } from "../lib/address.js";
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button } from "../parts/controls.js";
import { form, schemaFields, withDefaults } from "../parts/form.js";
import { contextBefore, isStep } from "./context.js";

/** Asks what to change at a node or call, and opens the new run. Only what was edited is sent. */
export function openFork(run, trace, span) {
  const current = isStep(span) ? Object.fromEntries(contextBefore(trace, span)) : (span.inputs ?? {});
  const fields = span.role === "node" ? schemaFields(Object.keys(current).length ? withDefaults(current) : null) : null;
  async function submit() {
    const fork = await post(path`runs/${run}/fork`, { path: span.path, values: fields?.edits(), wait: false });
    go(path`#/runs/${fork.id}?at=${span.key}`);
  }
  const editable = fields ? ` You can change ${isStep(span) ? "the context that it starts with" : "its inputs"}.` : "";
  const dialog = h(
    "dialog",
    { "aria-label": "Fork", onclose: () => dialog.remove() },
    h("h2", {}, `Fork from ${span.name}`),
    h("p.help", {}, `A new run goes on from here, and reuses all that came before.${editable}`),
    form(
      h("div.fields", {}, fields?.elements),
      "Fork",
      submit,
      button(null, "Cancel", () => dialog.close()),
    ),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
}
