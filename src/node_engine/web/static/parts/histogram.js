import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { facts } from "./controls.js";

/** `format` writes one of its values. */
export function histogram(title, { mean, min, median, p95, max, edges, counts }, format) {
  const tallest = Math.max(...counts);
  const isWhole = edges.at(-1) > max; // then each bar is one whole number
  const bars = counts.map((lines, index) => {
    const range = isWhole ? format(edges[index]) : `${format(edges[index])} to ${format(edges[index + 1])}`;
    const bar = lines > 0 && h("span", { style: { height: `${(100 * lines) / tallest}%` } });
    return h("div", { title: `${range}: ${counted(lines, "line")}` }, bar);
  });
  const ticks = isWhole && counts.length <= 12 ? edges.slice(0, -1) : null;
  return h(
    "figure.card.plot",
    {},
    h("figcaption", {}, title),
    h("div.bars", { role: "img", "aria-label": bars.map((bar) => bar.title).join("; ") }, bars),
    h(
      ticks ? "div.axis.ticks" : "div.axis",
      {},
      (ticks ?? [min, max]).map((value) => h("span", {}, format(value))),
    ),
    facts([
      ["Mean", format(mean)],
      ["Median", format(median)],
      ["95%", format(p95)],
    ]),
  );
}
