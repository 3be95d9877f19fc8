// One batch, live: its progress, metrics, plots and lines.

import { go, path } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h, refill, setTitle } from "../lib/dom.js";
import { count, duration, number } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { poll } from "../lib/timing.js";
import { batchLink, brief, progress, tile } from "../parts/batch.js";
import { choice, facts, heading, statusBadge, when } from "../parts/controls.js";
import { histogram } from "../parts/histogram.js";
import { problem } from "../parts/notices.js";
import { textView } from "../parts/values.js";
import { lineList } from "./batch-lines.js";

export async function show({ parts: [name], query, signal }) {
  const address = path`batches/${name}`;
  let [batch, all] = await Promise.all([get(address, {}, signal), get("batches", { limit: 200 }, signal)]);
  const lines = await lineList(name, query, signal);
  const [badge, tiles, fault, plots] = [
    h("span", { role: "status" }),
    h("dl.tiles", {}),
    h("div.fault", {}),
    h("div.plots", {}),
  ];

  function render() {
    refill(badge, batch.status, () => statusBadge(batch.status));
    refill(tiles, batch, () => tilesOf(batch));
    refill(fault, batch.error, () => batch.error && problem(textView(batch.error)));
  }

  async function plot() {
    const { seconds, outputs } = await get(`${address}/histograms`, {}, signal);
    const latency = seconds && histogram("Latency", seconds, (value) => duration(value * 1000));
    fill(
      plots,
      latency,
      Object.entries(outputs).map(([output, each]) => histogram(output, each, number)),
    );
  }

  // Counts are cheap to read. Plots and sorting read every line, so they keep a pace of their own.
  function keepUp(work) {
    let seen = batch;
    poll(async () => {
      const now = batch;
      if (now.done !== seen.done) await work();
      return (seen = now).status === "Running";
    }, signal);
  }

  render();
  plot();
  [plot, lines.refresh].forEach(keepUp);
  poll(async () => batch.status === "Running" && render((batch = await get(address, {}, signal))), signal, 500);
  setTitle(batch.display_name);
  const others = all.filter((each) => each.name !== name).map((each) => [each.name, each.display_name]);
  const compare = (other) => go(path`#/batches/${other}/compare/${name}`);
  const actions = others.length > 0 && choice("Compare with", [["", "Compare with…"], ...others], "", compare);
  const head = heading({
    trail: [["Batches", "#/batches"]],
    title: batch.display_name,
    badge,
    actions,
    below: about(batch),
  });
  return h("div.page", {}, head, fault, tiles, plots, lines.element);
}

function about({ description, flow_name, data, run, resume_from, created, tags }) {
  const link = (name) => name && h("a", { href: batchLink(name) }, name);
  const pairs = [
    ["Started", when(created)],
    ["Flow", flow_name],
    ["Data", data && h("span", { title: data }, data.split(/[\\/]/).at(-1))],
    ["Evaluates", link(run)],
    ["Resumes", link(resume_from)],
    ...Object.entries(tags ?? {}).map(([tag, value]) => [tag, asText(value)]),
  ];
  return [description && h("p", {}, description), facts(pairs)];
}

function tilesOf(batch) {
  const { done, total, failed, seconds, usage, metrics } = batch;
  return [
    tile("Lines", [count(done), h("small", {}, ` of ${count(total)}`)], progress(batch)),
    tile("Failed", count(failed)),
    tile("Time", duration(seconds * 1000)),
    usage.total_tokens > 0 && tile("Tokens", count(usage.total_tokens)),
    Object.entries(metrics).map(([name, value]) => tile(name, h("span", { title: asText(value) }, brief(value)))),
  ];
}
