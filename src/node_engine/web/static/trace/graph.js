// Draws a picture. Only what is in view is built, so a flow of any size scrolls smoothly.

import { post, Refusal } from "../lib/api.js";
import { fill, h, keyed, refill, svg, watchViewport } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { iconButton, panel } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { blank } from "../parts/notices.js";
import { foremost } from "./figure.js";
import { linkShape, overlaps, withBounds } from "./shapes.js";

const MARGIN = 22;
const OVERSCAN = 200;

export class Graph {
  #drawing = { width: 0, height: 0, boxes: [], links: [] };
  #shape = 0;
  #zoom = null; // null fits the width
  #links = svg("svg.links", { "aria-hidden": "true" });
  #boxes = h("div", {});
  #labels = h("div.labels", {});
  #canvas = h("div.canvas", {}, this.#boxes, this.#links, this.#labels);
  #extent = h("div.extent", {}, this.#canvas);
  #viewport = h("div.viewport", { tabindex: 0, role: "group", "aria-label": "Nodes" }, this.#extent);

  /** `chosen(span)` is called when a box that has run is pressed. */
  constructor(picture, signal, chosen) {
    Object.assign(this, { picture, signal, chosen });
    const tools = [
      iconButton("minus", "Zoom out", () => this.#zoomTo(this.#scale / 1.25)),
      iconButton("plus", "Zoom in", () => this.#zoomTo(this.#scale * 1.25)),
      iconButton("fit", "Fit to the width", () => this.#zoomTo(null)),
    ];
    this.element = panel("Graph", tools, this.#viewport);
    this.element.classList.add("graph");
    watchViewport(this.#viewport, () => this.paint(), signal);
  }

  /** Lays the picture out again if it has changed its shape. */
  async update() {
    const { top, shape } = this.picture;
    if (top && shape !== this.#shape && this.#extent.parentNode) {
      try {
        const drawing = await post("pages/layout", top, this.signal);
        this.#drawing = { ...drawing, links: drawing.links.map(withBounds) };
        this.#shape = shape;
      } catch (error) {
        if (!(error instanceof Refusal) || error.mayPass) throw error;
        fill(this.#viewport, blank("No graph", error.message));
      }
    }
    this.paint();
  }

  select(mark) {
    this.selected = mark;
    this.reveal(mark);
    this.paint();
  }

  reveal(mark) {
    const box = mark && this.#drawing.boxes.find(({ id }) => id === mark.id);
    const view = this.#view(0);
    if (!box || (box.y >= view.y && box.y + 46 <= view.y + view.height && overlaps(box, view))) return;
    this.#centre(box.x + box.width / 2, box.y + 23);
  }

  paint() {
    const { width, height, boxes, links } = this.#drawing;
    const scale = this.#scale;
    Object.assign(this.#extent.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    this.#canvas.style.transform = `scale(${scale})`;
    const view = this.#view(OVERSCAN);
    this.#showBoxes(boxes.filter((box) => overlaps(box, view)));
    const near = links.filter((link) => overlaps(link, view));
    this.#showLinks(near);
    this.#showLabels(near.filter((link) => link.label));
  }

  get #scale() {
    const fitting = (this.#viewport.offsetWidth - 2 * MARGIN - 8) / this.#drawing.width;
    return this.#zoom ?? Math.max(0.6, Math.min(1, fitting));
  }

  /** What is in view, in the drawing's own units. */
  #view(extra) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.#viewport;
    const [x, y] = [scrollLeft - this.#extent.offsetLeft - extra, scrollTop - this.#extent.offsetTop - extra];
    const scale = this.#scale;
    return {
      x: x / scale,
      y: y / scale,
      width: (clientWidth + 2 * extra) / scale,
      height: (clientHeight + 2 * extra) / scale,
    };
  }

  #centre(x, y) {
    const { clientWidth, clientHeight } = this.#viewport;
    this.#viewport.scrollTo(x * this.#scale + MARGIN - clientWidth / 2, y * this.#scale + MARGIN - clientHeight / 2);
  }

  #zoomTo(zoom) {
    const { x, y, width, height } = this.#view(0);
    this.#zoom = zoom && Math.max(0.15, Math.min(2, zoom));
    this.paint();
    this.#centre(x + width / 2, y + height / 2);
  }

  #showBoxes = keyed(this.#boxes, {
    key: (box) => box.id,
    create: ({ id }) => {
      const mark = this.picture.marks[id];
      const onclick = () => mark.spans.length && this.chosen(foremost(mark));
      return h("div.box", {}, h("button", { type: "button", title: `${mark.name} (${mark.type})`, onclick }));
    },
    update: (element, { id, x, y, width, height }) => {
      const mark = this.picture.marks[id];
      const [state, times] = [foremost(mark)?.state ?? "idle", mark.spans.length];
      Object.assign(element.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
      Object.assign(element.dataset, { state, name: mark.name });
      element.classList.toggle("holder", mark.inner.size > 0);
      element.classList.toggle("unreached", !times && Boolean(this.chosen));
      element.firstChild.disabled = !times;
      element.firstChild.ariaPressed = String(mark === this.selected);
      refill(element.firstChild, [state, times, mark.hasMore], () => [
        icon(state),
        h(
          "span.words",
          {},
          h("b", {}, mark.name),
          h("small", {}, mark.type, mark.hasMore && " · more in the timeline"),
        ),
        times > 1 && h("span.times", {}, `×${count(times)}`),
      ]);
    },
  });

  #showLabels = keyed(this.#labels, {
    key: (link) => link,
    create: ({ label, at: [x, y] }) => h("span", { style: { left: `${x}px`, top: `${y}px` } }, label),
  });

  #showLinks = keyed(this.#links, {
    key: (link) => link,
    create: linkShape,
    update: (element, { source, target }) => {
      const ends = [source, target].map((id) => this.picture.marks[id]);
      const ran = (mark) => mark.spans.some((span) => span.state !== "skipped");
      const taken = ends[0].inOrder ? this.picture.taken.has(`${source} ${target}`) : ends.every(ran);
      element.classList.toggle("taken", taken || !this.chosen);
    },
  });
}
