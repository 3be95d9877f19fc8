// Shown in place of any page while the service wants a token. The address stays, and is opened afterwards.

import { get, Refusal, storedToken, storeToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { form } from "../parts/form.js";
import { icon } from "../parts/icons.js";

export function show({ retry }) {
  const pattern = "[ -~]*"; // what a header can carry
  const token = h("input", {
    id: "token",
    type: "password",
    autocomplete: "current-password",
    required: true,
    "data-focus": true,
    pattern,
  });
  const lasting = h("input", { type: "checkbox" });
  async function submit() {
    storeToken(token.value.trim(), lasting.checked);
    if (!(await get("pages/welcome")).needs_token) return retry();
    storeToken(null);
    throw new Refusal(401, "That is not this service's token.");
  }
  const fields = [
    h("div.field", {}, h("label", { for: "token" }, "Token"), token),
    h("label.check", {}, lasting, "Remember it in this browser"),
  ];
  const help = ["Enter the value of ", h("code", {}, "NODE_ENGINE_TOKEN"), " that it was started with."];
  const title = storedToken() ? "The service's token has changed" : "This service needs its token";
  return h(
    "section.card.gate",
    {},
    icon("key"),
    h("h1", {}, title),
    h("p.help", {}, help),
    form(fields, "Continue", submit),
  );
}
