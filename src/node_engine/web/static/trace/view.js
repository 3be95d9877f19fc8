// A trace as a graph, a timeline and details, with one selection. It serves live runs, exports and batch lines alike.

import { remember } from "../lib/address.js";
import { h, refill } from "../lib/dom.js";
import { coalesced, sleep, unlessAway } from "../lib/timing.js";
import { detailsView } from "./details.js";
import { Picture } from "./figure.js";
import { Graph } from "./graph.js";
import { Timeline } from "./timeline.js";

export class TraceView {
  #picture = new Picture();
  #details = h("section.panel.details", { "aria-label": "Details" });
  #wanted; // the key that the address names, if any, until its span has come; null once anything is selected

  /** `actions(span)` gives the buttons for a span's details, and `questions` stand above those. */
  constructor(trace, { query, signal, actions = () => null, questions }) {
    Object.assign(this, { trace, signal, actions });
    const choose = (span) => this.#choose(span);
    this.graph = new Graph(this.#picture, signal, choose);
    this.timeline = new Timeline(trace, signal, choose);
    this.element = h(
      "div.trace",
      {},
      this.graph.element,
      this.timeline.element,
      h("div.aside", {}, questions, this.#details),
    );
    this.selected = this.timeline.selected = trace.root;
    this.#wanted = query.at;
    const clock = setInterval(() => trace.root.state === "running" && this.timeline.paint(), 200);
    signal.addEventListener("abort", () => clearInterval(clock));
  }

  /** Call it whenever the trace has changed. */
  update = coalesced(async () => {
    await new Promise(requestAnimationFrame);
    const started = performance.now();
    this.timeline.update();
    const wanted = this.#wanted === undefined ? culprit(this.trace.root) : this.trace.find(this.#wanted);
    if (wanted) this.#select(wanted);
    this.#showDetails();
    this.#draw();
    await sleep(30 + 2 * (performance.now() - started));
  });

  #draw = coalesced(async () => {
    const started = performance.now();
    await this.#picture
      .catchUp(this.trace, this.signal)
      .then(() => this.graph.update())
      .catch(unlessAway);
    const mark = this.#picture.markOf(this.selected);
    if (mark !== this.graph.selected) this.graph.select(mark);
    // Until something is chosen, the graph keeps up with the run.
    if (!mark && this.trace.root.end === null) this.graph.reveal(this.#picture.markOf(this.trace.spans.at(-1)));
    await sleep(performance.now() - started);
  });

  #choose(span) {
    remember({ at: span.parent && span.key });
    this.#select(span);
    this.graph.select(this.#picture.markOf(span));
    this.#showDetails();
  }

  #select(span) {
    this.#wanted = null;
    this.selected = span;
    this.timeline.select(span);
  }

  #showDetails() {
    const span = this.selected;
    const scrolled = this.#details.dataset.key === span.key ? this.#details.lastChild.scrollTop : 0;
    refill(this.#details, [span.key, span.version], () => detailsView(this.trace, span, this.actions(span)));
    this.#details.dataset.key = span.key;
    this.#details.lastChild.scrollTop = scrolled;
  }
}

/** The innermost span that made a run fail. */
function culprit(span) {
  if (span.state !== "failed") return null;
  return culprit(span.children.findLast((child) => child.state === "failed") ?? {}) ?? span;
}
