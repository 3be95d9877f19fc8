// One message and its reply. While the turn is open, its run's events are followed for text and questions.

import { path } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { followRun } from "../lib/stream.js";
import { coalesced, unlessAway } from "../lib/timing.js";
import { copyButton, statusBadge } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { showMarkdown } from "../parts/markdown.js";
import { problem } from "../parts/notices.js";
import { answer, questionList } from "../parts/questions.js";

const TURNING_POINTS = ["pause", "resume", "input", "secret", "end", "error"];

export const isOpen = (turn) => turn.status === "running" || turn.status === "paused";

/** `keys` holds the secrets that were typed in this chat, in memory only, so that each is asked for once. */
export function turnView(turn, { chat, signal, keys, refresh }) {
  const [reply, fault, footer] = [h("div.prose", {}), h("div.fault", {}), h("footer", {})];
  const following = new AbortController();
  const streamed = { source: null, text: "", isReply: false };
  const used = new Set(); // the keys that this turn was given
  let doing = "";

  const questions = questionList(turn.run, (request, values) => {
    for (const key of request.keys ?? []) used.add(key) && keys.set(key, values[key]);
    return ask();
  });

  const ask = coalesced(async () => {
    const { pending } = await get(path`runs/${turn.run}`, {}, signal);
    const known = pending.find((request) => request.keys?.every((key) => keys.has(key) && !used.has(key)));
    if (known) {
      for (const key of known.keys) used.add(key);
      await answer(turn.run, known.id, Object.fromEntries(known.keys.map((key) => [key, keys.get(key)])));
    }
    await refresh();
    questions.show(turn.status === "paused" ? pending.filter((request) => request !== known) : []);
  });

  /** Text that is marked as the reply wins. Otherwise it is the latest model call's that shows. */
  function addChunk({ path: from, field, text }) {
    const isReply = Boolean(field) && field === (chat.output ?? field);
    if (!isReply && (field || streamed.isReply)) return;
    if (streamed.source !== `${from} ${field}`)
      Object.assign(streamed, { source: `${from} ${field}`, text: "", isReply });
    streamed.text += text;
  }

  function heard(events) {
    for (const { type, data } of events) {
      if (type === "chunk") addChunk(data);
      if (type === "nodestart") doing = String(data.node.id);
    }
    if (events.some(({ type }) => TURNING_POINTS.includes(type))) ask().catch(unlessAway);
    show(turn);
  }

  function show(latest) {
    turn = latest;
    const { status, error, run } = turn;
    const text = status === "completed" ? turn.reply : streamed.text || turn.reply;
    if (!isOpen(turn)) {
      following.abort();
      questions.show([]);
    }
    if (status === "failed") for (const key of used) used.delete(key) && keys.delete(key); // it may have been wrong
    if (text || reply.markdown) showMarkdown(reply, text);
    element.dataset.state = status;
    refill(fault, [status, error], () => error && status !== "cancelled" && problem(error));
    refill(footer, [status, status === "running" && doing], () => [
      status === "running" && h("span.status", { "data-state": status }, icon(status), doing || "Starting"),
      status === "cancelled" && statusBadge(status),
      status === "completed" && (text ? copyButton("Copy the reply", () => text) : "The flow gave no reply."),
      h("a", { href: path`#/runs/${run}` }, "View run"),
    ]);
  }

  if (isOpen(turn)) followRun(turn.run, turn.after, heard, AbortSignal.any([signal, following.signal]));
  const said = h("p.said", {}, turn.message);
  const element = h("article.turn", {}, said, h("div.reply", {}, reply, questions.element, fault, footer));
  return Object.assign(element, { show });
}
