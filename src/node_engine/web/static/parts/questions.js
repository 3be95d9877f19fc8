// The questions that a run waits on, each as a form.

import { path } from "../lib/address.js";
import { post } from "../lib/api.js";
import { h, keyed } from "../lib/dom.js";
import { asText } from "../lib/json.js";
import { form, schemaFields } from "./form.js";
import { icon } from "./icons.js";

const SHOWN = 20; // at once; the rest follow as these are answered

export const answer = (run, request, values) => post(path`runs/${run}/resume`, { request, values, wait: false });

/** `answered(request, values)` is called once the run has taken an answer. */
export function questionList(run, answered) {
  const element = h("div.questions", {});
  const create = (request) =>
    question(request, async (values) => {
      await answer(run, request.id, values);
      await answered(request, values);
    });
  const show = keyed(element, { key: (request) => request.id, create });
  return { element, show: (pending) => show(pending.slice(0, SHOWN)) };
}

function question({ keys, schema }, send) {
  const secrets = keys?.map((key) => [key, { type: "string", format: "password" }]);
  const fields = schemaFields(keys ? { properties: Object.fromEntries(secrets), required: keys } : schema);
  const title = keys ? "The flow needs a key" : asText(schema?.title ?? "The flow asks");
  const help = keys ? "It is used for this run, and is not stored." : schema?.description;
  return h(
    "section.question",
    {},
    h("h3", {}, icon(keys ? "key" : "paused"), title),
    help && h("p.help", {}, asText(help)),
    form(fields.elements, keys ? "Continue" : "Answer", () => send(fields.values())),
  );
}
