// A model call as the conversation that it was.

import { h } from "../lib/dom.js";
import { asText, isEmpty, isObject, parse } from "../lib/json.js";
import { membersView, paged, textView, valueView } from "../parts/values.js";

export const isChatCall = (span) => span.type === "model" && Array.isArray(span.inputs?.messages);

export const promptView = (span) => paged(h("div.messages", {}), span.inputs.messages, messageView);

export function replyView({ outputs, streamed }) {
  const replies = Array.isArray(outputs?.choices) ? outputs.choices.map((each) => each?.message) : [];
  if (!replies.length && streamed) replies.push({ role: "assistant", content: streamed });
  return replies.length > 0 && h("div.messages.replies", {}, replies.map(messageView));
}

function messageView(message) {
  if (!isObject(message)) return valueView(message);
  const parts = [message.content ?? []].flat().map((part) => part?.text ?? part);
  const calls = [message.tool_calls ?? [], message.function_call ?? []].flat();
  return h(
    "div.message",
    {},
    h("div.role", {}, asText(message.role), message.name && ` · ${asText(message.name)}`),
    parts.filter(Boolean).map((part) => (typeof part === "string" ? textView(part) : valueView(part))),
    calls.map((call) => toolCall(call?.function ?? call)),
  );
}

function toolCall(call) {
  let given = call?.arguments;
  try {
    given = parse(given);
  } catch {
    // A model may write arguments that are not JSON, and then they are shown as it wrote them.
  }
  return h("div.tool-call", {}, h("code", {}, `${asText(call?.name)}()`), !isEmpty(given) && membersView(given));
}
