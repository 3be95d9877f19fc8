// One run, live.

import { path, withQuery } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h, refill, setTitle } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { followRun } from "../lib/stream.js";
import { coalesced, poll, unlessAway } from "../lib/timing.js";
import { button, copyButton, facts, heading, statusBadge, when } from "../parts/controls.js";
import { problem } from "../parts/notices.js";
import { questionList } from "../parts/questions.js";
import { textView } from "../parts/values.js";
import { openFork } from "../trace/fork.js";
import { exportButton, startTrace, traceFacts } from "../trace/recorded.js";
import { TraceView } from "../trace/view.js";

const FINISHED = ["completed", "failed", "cancelled"];
const TURNING_POINTS = ["input", "secret", "answer", "pause", "resume", "end", "error"];

export async function show({ parts: [id], query, signal }) {
  const address = path`runs/${id}`;
  let run = await get(address, {}, signal);
  const trace = startTrace(run.flow, run.changes);
  const canFork = (span) => span.role !== "flow" && span.state !== "skipped" && run.origin !== "component";
  const actions = (span) => canFork(span) && button("fork", "Fork from here", () => openFork(id, trace, span));
  const [badge, buttons, summary, fault] = [
    h("span", { role: "status" }),
    h("div.actions", {}),
    h("div", {}),
    h("div.fault", {}),
  ];

  const refresh = coalesced(async () => {
    run = await get(address, {}, signal);
    render();
  });
  const questions = questionList(id, refresh);
  const view = new TraceView(trace, { query, signal, actions, questions: questions.element });
  const act = (verb, body) => post(`${address}/${verb}`, body).then(refresh);

  function render() {
    const { status, error } = run;
    if (trace.setAbandoned(status === "interrupted")) view.update();
    refill(badge, status, () => statusBadge(status));
    refill(summary, traceFacts(trace), () => runFacts(run, trace));
    refill(fault, [status, error], () => error && status !== "cancelled" && problem(textView(error)));
    refill(buttons, [status === "interrupted", FINISHED.includes(status)], () => [
      status === "interrupted" && button("play", "Resume", () => act("resume", { wait: false })),
      !FINISHED.includes(status) && button("stop", "Cancel run", () => act("cancel")),
      exportButton(`${address}/export`, `${run.flow}-${shortId(id)}.json`),
    ]);
    questions.show(run.pending);
  }

  function heard(events) {
    for (const event of events) trace.add(event);
    view.update();
    render();
    if (!FINISHED.includes(run.status) && events.some(({ type }) => TURNING_POINTS.includes(type)))
      refresh().catch(unlessAway);
  }

  setTitle(run.flow || "Run");
  render();
  view.update();
  followRun(id, 0, heard, signal);
  // No event tells that a run's process has died.
  poll(async () => !FINISHED.includes(run.status) && refresh(), signal, 2000);
  const head = heading({ trail: [["Runs", "#/"]], title: run.flow || "Run", badge, actions: buttons, below: summary });
  return h("div.page.full", {}, head, fault, view.element);
}

function runFacts(run, trace) {
  const link = (href, id) => h("a.id", { href, title: id }, shortId(id));
  return facts([
    ["Started", when(run.created)],
    ...traceFacts(trace),
    [
      "Session",
      ![run.id, run.parent].includes(run.session_id) &&
        link(withQuery("#/", { session: run.session_id }), run.session_id),
    ],
    [run.origin === "fork" ? "Fork of" : "Started by", run.parent && link(path`#/runs/${run.parent}`, run.parent)],
    ["Id", [h("span.id", { title: run.id }, shortId(run.id)), copyButton("Copy the run's id", () => run.id)]],
  ]);
}
