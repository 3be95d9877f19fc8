// What a graph shows: the nodes and edges of a definition, and whatever else a run turns out to do.
// A mark is one box. It stands for every execution of its node, and holds the figures of the flows that those ran.

import { post } from "../lib/api.js";
import { clipped } from "../lib/format.js";

const MAX_INNER = 8; // different flows drawn inside one box
const MAX_DEPTH = 4;
const HIDDEN_CALLS = ["storage", "clock"];

class Figure {
  marks = new Map();
  edges = new Map();

  constructor(picture, depth) {
    Object.assign(this, { picture, depth });
  }

  mark(name, type) {
    if (!this.marks.has(name)) {
      const mark = { id: String(this.picture.marks.length), name, type, figure: this, spans: [], inner: new Map() };
      this.marks.set(name, mark);
      this.picture.marks.push(mark);
      this.picture.shape++;
    }
    return this.marks.get(name);
  }

  edge(source, target) {
    const key = `${source.id} ${target.id}`;
    if (!this.edges.has(key)) {
      this.edges.set(key, { source: source.id, target: target.id, labels: new Set() });
      this.picture.shape++;
    }
    return this.edges.get(key);
  }

  draw({ nodes, edges }) {
    for (const node of nodes) this.mark(String(node.id), String(node.type));
    for (const { from, to, label } of edges) {
      const ends = [from, to].map((name) => this.marks.get(String(name)));
      if (ends.every(Boolean)) this.edge(...ends).labels.add(label === "*" ? "all" : label);
    }
    this.isOutlined = nodes.length > 0;
    return this;
  }

  /** As the layout route takes it. */
  toJSON() {
    const label = (labels) => clipped([...labels].filter(Boolean).join(", "), 22);
    return {
      nodes: [...this.marks.values()].map(({ id, inner }) => ({ id, inner: [...inner.values()] })),
      edges: [...this.edges.values()].map(({ source, target, labels }) => ({ source, target, label: label(labels) })),
    };
  }
}

export class Picture {
  marks = []; // by id
  shape = 0; // grows whenever it has to be laid out again
  taken = new Set(); // the edges between steps that the run went along
  #places = new Map(); // for a flow's span its figure, and for any other its mark
  #latest = new Map(); // for each span, its child that was placed last
  #placed = 0;

  constructor(outline) {
    if (outline) this.top = new Figure(this, 0).draw(outline);
  }

  /** The box that stands for a span, or for the nearest one above it that has a box. */
  markOf(span) {
    while (span && !this.#places.get(span)?.spans) span = span.parent;
    return this.#places.get(span);
  }

  async catchUp(trace, signal) {
    if (!trace.root.kind) return;
    for (; this.#placed < trace.spans.length; this.#placed++) {
      const span = trace.spans[this.#placed];
      const above = this.#places.get(span.parent);
      if (span.role === "node" && above) this.#place(span, above);
      else if (span.role === "call" && above?.spans) this.#placeCall(span, above);
      else if (span.role === "flow") this.#places.set(span, await this.#figureOf(span, above, signal));
    }
  }

  async #figureOf({ definition, parent }, holder, signal) {
    const outlined = async (depth) => new Figure(this, depth).draw(await post("pages/outline", { definition }, signal));
    if (!parent) return (this.top = await outlined(0));
    if (!holder) return null;
    const key = JSON.stringify(definition);
    if (!holder.inner.has(key) && hasRoom(holder)) holder.inner.set(key, await outlined(holder.figure.depth + 1));
    holder.hasMore ||= !holder.inner.has(key);
    return holder.inner.get(key);
  }

  /** Only Python has no outline of its own, so there the calls are drawn, one after another as they came. */
  #placeCall(span, holder) {
    let flow = span;
    while (flow.role !== "flow") flow = flow.parent;
    if (flow.kind !== "code" || HIDDEN_CALLS.includes(span.type)) return;
    if (!holder.inner.has("calls") && hasRoom(holder))
      holder.inner.set("calls", new Figure(this, holder.figure.depth + 1));
    if (holder.inner.has("calls")) this.#place(span, holder.inner.get("calls"));
  }

  #place(span, figure) {
    const mark = figure.mark(span.name, span.type);
    const before = this.#latest.get(span.parent);
    const follows = before && before.end !== null && before.end <= span.start;
    if (follows && (span.parent.kind === "steps" || !figure.isOutlined)) {
      const source = this.#places.get(before);
      if (source !== mark || span.role === "node") figure.edge(source, mark);
      this.taken.add(`${source.id} ${mark.id}`);
    }
    mark.inOrder = span.parent.kind === "steps";
    mark.spans.push(span);
    this.#places.set(span, mark);
    this.#latest.set(span.parent, span);
  }
}

const hasRoom = (mark) => mark.inner.size < MAX_INNER && mark.figure.depth < MAX_DEPTH;

const URGENCY = ["paused", "running", "interrupted", "failed", "cancelled", "completed", "skipped"];

/** The execution of a mark that most needs to be seen: the latest of those in the most urgent state. */
export function foremost(mark) {
  let best;
  for (const span of mark.spans) if (!best || URGENCY.indexOf(span.state) <= URGENCY.indexOf(best.state)) best = span;
  return best;
}
