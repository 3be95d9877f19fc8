// A conversation with a flow. The service keeps it, so a reload or a second tab shows the same.

import { flowPath, go, path, remember, withQuery } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h, keyed, setTitle } from "../lib/dom.js";
import { isEmpty, isObject, parse } from "../lib/json.js";
import { listen } from "../lib/stream.js";
import { coalesced, poll, unlessAway } from "../lib/timing.js";
import { button, heading, panel } from "../parts/controls.js";
import { flowList } from "../parts/flow-list.js";
import { schemaFields, withDefaults } from "../parts/form.js";
import { blank } from "../parts/notices.js";
import { composer } from "./chat-composer.js";
import { isOpen, turnView } from "./chat-turn.js";

export async function show({ parts: [flow], query, signal, served }) {
  if (!flow && !served) return chooser(signal);
  const place = { flow, session_id: query.session ?? remember({ session: newSession() }).session };
  let conversation = await get("chat", place, signal);
  const { name, description, chat } = conversation;
  const { [chat.input]: opening, [chat.history]: _, ...given } = inputsIn(query);
  const others = otherInputs(conversation.inputs, given);

  const list = h("div.turns", { role: "log", "aria-label": "Conversation" });
  const welcome = blank(name, description || "Send a message to begin. Each reply links to the run that made it.");
  const refresh = coalesced(async () => {
    conversation = await get("chat", place, signal);
    render();
  });
  const shared = { chat, signal, keys: new Map(), refresh: () => refresh().catch(unlessAway) };
  const showTurns = keyed(list, {
    key: (turn) => `${turn.run} ${turn.after}`,
    create: (turn) => turnView(turn, shared),
    update: (element, turn) => element.show(turn),
  });
  const lastOpen = () => conversation.turns.slice(-1).find(isOpen);
  const box = composer({
    text: conversation.turns.length ? "" : (opening ?? ""),
    extra: others.element,
    async send(message) {
      await post("chat", { ...place, message, inputs: others.values() });
      await refresh();
      scroller.scrollTop = 0;
    },
    stop: () => post(path`runs/${lastOpen().run}/cancel`).then(refresh),
  });

  function render() {
    showTurns(conversation.turns);
    welcome.hidden = conversation.turns.length > 0;
    box.setBusy(Boolean(lastOpen()));
  }

  render();
  setTitle(name, "Chat");
  // A frame with no event is a ping. The first comes on connecting, when a turn may have been missed.
  const heard = (frames) => void (frames.some(({ event = "chat" }) => event === "chat") && shared.refresh());
  listen(() => withQuery("sse", { session_id: place.session_id }), heard, signal);
  poll(async () => lastOpen() && refresh(), signal, 3000);

  const here = flow ? `#/chat/${flowPath(flow)}` : "#/chat";
  const actions = [
    h("a.button", { href: withQuery("#/", { session: place.session_id }) }, "Its runs"),
    button("plus", "New chat", () => go(withQuery(here, { inputs: query.inputs, session: newSession() }))),
  ];
  const scroller = h("div.scroller", {}, h("div.column", {}, welcome, list));
  return h("div.page.chat", {}, heading({ title: name, actions }), scroller, box.element);
}

function newSession() {
  return [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** What `flow test --ui --inputs` was given. */
function inputsIn(query) {
  try {
    return [parse(query.inputs ?? "{}")].find(isObject) ?? {};
  } catch {
    throw new URIError("`inputs` in this address is not JSON. Take it out, or copy the whole address again.");
  }
}

function otherInputs(schema, given) {
  const filled = withDefaults(given, schema);
  if (isEmpty(filled.properties)) return { values: () => ({}) };
  const fields = schemaFields(filled);
  const summary = h("summary", {}, `Other inputs: ${Object.keys(filled.properties).join(", ")}`);
  const element = h("details.others", {}, summary, h("div.fields", {}, fields.elements));
  element.open = element.querySelector("[required]") !== null;
  element.addEventListener("invalid", () => (element.open = true), true);
  return { element, values: () => ({ ...given, ...fields.edits() }) };
}

async function chooser(signal) {
  const flows = (await get("flows", {}, signal)).filter((flow) => flow.signature?.chat);
  const how =
    "A step flow or board is one if it takes a text named message. Python is if it takes chat_history and a text.";
  setTitle("Chat");
  const content = flows.length ? flowList(flows, "chat") : blank("No flow here is a chat", how);
  return h("div.page.narrow", {}, h("h1.unseen", {}, "Chat"), panel("Choose a flow to chat with", null, content));
}
