// The spans as an indented list with a bar each. Only the rows in view are built.

import { h, keyed, refill, watchViewport } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { panel, searchBox } from "../parts/controls.js";
import { icon } from "../parts/icons.js";

const ROW = 30;
const OVERSCAN = 10;

export function spanIcon(span) {
  const plain = span.state === "completed" && span.role !== "node";
  return icon(!plain ? span.state : span.type === "model" ? "model" : span.role);
}

export class Timeline {
  #rows = [];
  #closed = new Set();
  #search = "";
  #list = h("div.rows", {});
  #scale = h("div.scale", { "aria-hidden": "true" });
  #viewport = h("div.viewport", { role: "tree", tabindex: 0, "aria-label": "Nodes and calls" }, this.#list);

  constructor(trace, signal, chosen) {
    Object.assign(this, { trace, chosen });
    const search = searchBox("Find a node", "", (text) => this.#find(text), signal);
    this.element = panel("Timeline", search, this.#scale, this.#viewport);
    this.element.classList.add("timeline");
    this.#viewport.addEventListener("keydown", (event) => this.#press(event));
    watchViewport(this.#viewport, () => this.paint(), signal);
  }

  update() {
    this.#rows = [];
    const shown = this.#search && this.#matches();
    for (const waiting = [this.trace.root]; waiting.length;) {
      const span = waiting.pop();
      if (shown && !shown.has(span)) continue;
      this.#rows.push(span);
      if (!this.#closed.has(span)) for (const child of span.children.toReversed()) waiting.push(child);
    }
    this.#list.style.height = `${this.#rows.length * ROW}px`;
    this.paint();
  }

  select(span) {
    this.selected = span;
    for (let above = span.parent; above; above = above.parent) this.#closed.delete(above);
    this.update();
    const [top, viewport] = [this.#rows.indexOf(span) * ROW, this.#viewport];
    if (top >= 0)
      viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, top + ROW + 8 - viewport.clientHeight));
    this.paint();
  }

  paint() {
    const first = Math.max(0, Math.floor(this.#viewport.scrollTop / ROW) - OVERSCAN);
    const rows = this.#rows.slice(first, first + Math.ceil(this.#viewport.clientHeight / ROW) + 2 * OVERSCAN);
    const total = this.trace.took(this.trace.root) || 1;
    refill(this.#scale, total, () => h("div", {}, h("span", {}, "0"), h("span", {}, duration(total))));
    this.#viewport.removeAttribute("aria-activedescendant");
    this.#show(rows.map((span, index) => ({ span, top: (first + index) * ROW, total })));
  }

  #find(text) {
    this.#search = text.toLowerCase();
    this.#closed.clear();
    this.update();
  }

  /** The spans whose name, type or state has the text, and those above them. */
  #matches() {
    const found = new Set([this.trace.root]);
    for (let span of this.trace.spans) {
      if (!`${span.name} ${span.type ?? ""} ${span.state}`.toLowerCase().includes(this.#search)) continue;
      for (; !found.has(span); span = span.parent) found.add(span);
    }
    return found;
  }

  #toggle(span) {
    if (!this.#closed.delete(span)) this.#closed.add(span);
    this.update();
  }

  #press(event) {
    const [rows, span] = [this.#rows, this.selected];
    const step = (by) => rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(span) + by))];
    const isOpen = span.children.length > 0 && !this.#closed.has(span);
    const moves = {
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      PageDown: () => step(15),
      PageUp: () => step(-15),
      Home: () => rows[0],
      End: () => rows.at(-1),
      ArrowLeft: () => (isOpen ? this.#toggle(span) : span.parent),
      ArrowRight: () => (this.#closed.has(span) ? this.#toggle(span) : span.children[0]),
    };
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = moves[event.key]();
    if (next) this.chosen(next);
  }

  #show = keyed(this.#list, {
    key: ({ span }) => span,
    create: ({ span }) => {
      const onclick = ({ target }) => (target.closest(".twist:has(*)") ? this.#toggle(span) : this.chosen(span));
      const label = h("span.label", { style: { paddingLeft: `${Math.min(span.depth, 12) * 14}px` } });
      const attributes = { role: "treeitem", id: `span-${span.key}`, "aria-level": span.depth + 1, onclick };
      return h("div.row", attributes, label, h("span.track", {}, h("span.bar", {})), h("span.took", {}));
    },
    update: (row, { span, top, total }) => {
      const [label, track, took] = row.children;
      const [holds, time] = [span.children.length > 0, this.trace.took(span)];
      row.style.top = `${top}px`;
      Object.assign(row.dataset, {
        state: span.state,
        role: span.type === "model" ? "model" : span.role,
        name: span.name,
      });
      row.ariaExpanded = holds ? String(!this.#closed.has(span)) : null;
      row.ariaSelected = String(span === this.selected);
      if (span === this.selected) this.#viewport.setAttribute("aria-activedescendant", row.id);
      refill(label, [span.state, span.name, holds], () => [
        h("span.twist", {}, holds && icon("chevron")),
        spanIcon(span),
        h("b", {}, span.name),
        h("small", {}, span.type),
        h("span.unseen", {}, span.state),
      ]);
      Object.assign(track.firstChild.style, {
        left: `${(100 * span.start) / total}%`,
        width: `${(100 * time) / total}%`,
      });
      took.textContent = span.state === "skipped" ? "skipped" : duration(time);
    },
  });
}
