// All that is known of one span.

import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { asText, isEmpty, pretty } from "../lib/json.js";
import { copyButton, facts, kindName, statusBadge } from "../parts/controls.js";
import { problem } from "../parts/notices.js";
import { member, membersView, paged, textView, valueView } from "../parts/values.js";
import { contextBefore, contextChanges, isStep } from "./context.js";
import { isChatCall, promptView, replyView } from "./messages.js";

export function detailsView(trace, span, actions) {
  const { usage, tokens } = span;
  const summary = facts([
    ["Status", statusBadge(span.state)],
    ["Time", span.end !== null && span.state !== "skipped" && duration(trace.took(span))],
    ["Tokens", usage?.prompt_tokens ? tokensOf(usage) : tokens && count(tokens)],
    ["Path", span.role === "node" && h("code", {}, span.key)],
  ]);
  const type = span.role === "flow" ? kindName(span.kind) : span.type;
  return [
    h("header", {}, h("h2", {}, span.name, h("small", {}, type)), h("div.tools", {}, actions)),
    h(
      "div.viewport",
      { tabindex: 0 },
      summary,
      span.error && problem(textView(asText(span.error.message ?? span.error))),
      values("Changed by the fork", trace.changes.get(span.key)),
      isChatCall(span) ? chatCall(span) : isStep(span) ? step(trace, span) : plain(span),
      span.answers.map((answer) => values("Answer", answer)),
      span.logs.length > 0 && section("Log", paged(h("ol.log", {}), span.logs, logLine)),
      span.definition && later("Definition", () => h("pre", {}, textView(pretty(span.definition)))),
    ),
  ];
}

const tokensOf = (usage) => `${count(usage.prompt_tokens)} in, ${count(usage.completion_tokens ?? 0)} out`;

function section(title, content, value) {
  const copy = value !== undefined && copyButton(`Copy as JSON: ${title}`, () => pretty(value));
  return content && h("section.part", { "aria-label": title }, h("h3", {}, title, copy), content);
}

const values = (title, value) => !isEmpty(value) && section(title, membersView(value), value);

/** A section that is built when it is first opened. */
function later(title, render) {
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(render());
  return h("details.part", { ontoggle }, h("summary", {}, title));
}

const streamed = (span) =>
  span.streamed && span.state !== "completed" && section("So far", h("p.text", {}, span.streamed));

function plain(span) {
  const [taken, given] = span.role === "call" ? ["Arguments", "Result"] : ["Inputs", "Outputs"];
  const inputs = !span.parent && span.kind === "steps" ? { ...span.definition?.context, ...span.inputs } : span.inputs;
  return [values(taken, inputs), streamed(span) || null, values(given, span.outputs)];
}

function chatCall(span) {
  const { messages, ...parameters } = span.inputs;
  return [
    section("Messages", promptView(span), messages),
    section("Reply", replyView(span), span.outputs),
    values("Parameters", parameters),
    span.outputs && later("Whole response", () => membersView(span.outputs)),
  ];
}

function step(trace, span) {
  const changes = contextChanges(trace, span);
  const none = span.state === "completed" && h("p.help", {}, "It left the context as it was.");
  return [
    section("Context changes", changes.length ? paged(h("dl.members", {}), changes, change) : none, span.outputs),
    streamed(span) || null,
    values("Config", span.inputs),
    later("Context before this step", () => membersView(Object.fromEntries(contextBefore(trace, span)))),
  ];
}

function change({ key, how, value, old }) {
  const was = ["changed", "removed"].includes(how) && old !== "" && h("del", {}, valueView(old, 2));
  return member([key, h("span.how", { "data-how": how }, how)], how !== "removed" && valueView(value), was);
}

function logLine({ at, level, message, data }) {
  const text = h(
    "span",
    {},
    textView(asText(message)),
    data !== undefined && data !== "" && h("div", {}, valueView(data, 1)),
  );
  return h("li", { "data-level": level, title: `After ${duration(at)}` }, h("span.level", {}, level), text);
}
