// The geometry of a graph's edges.

import { svg } from "../lib/dom.js";

const ARROW = 6;

export function overlaps(a, b) {
  return a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height;
}

export function withBounds(link) {
  const extent = (axis) =>
    [Math.min, Math.max].map((most) => link.points.map((point) => point[axis]).reduce((a, b) => most(a, b)));
  const [[x, right], [y, bottom]] = [extent(0), extent(1)];
  return { ...link, x, y, width: right - x, height: bottom - y };
}

export function linkShape({ points }) {
  const [line, head] = points.length > 1 ? curve(points) : loop(points[0]);
  return svg("g.link", {}, svg("path.line", { d: line }), svg("path.head", { d: head }));
}

/** Passes every point upright, so that it bends only between layers. */
function curve(points) {
  const [x, y] = points.at(-1);
  const length = ARROW * Math.sign(y - points[0][1]);
  const through = [...points.slice(0, -1), [x, y - length]];
  // A point in the middle of a gap would only make the bend sharper.
  const kept = through.filter((point, index) => !isBetween(through[index - 1], point, through[index + 1]));
  const parts = kept.slice(1).map(([toX, toY], index) => {
    const [fromX, fromY] = kept[index];
    const middle = (fromY + toY) / 2;
    return `C${fromX} ${middle} ${toX} ${middle} ${toX} ${toY}`;
  });
  return [`M${kept[0]}${parts.join("")}`, `M${x} ${y}l-3.5 ${-length}h7z`];
}

const isBetween = (before, point, after) => before && after && Math.abs(after[1] - before[1]) <= 28;

function loop([x, y]) {
  return [`M${x} ${y - 9}c22 0 22 18 ${ARROW} 18`, `M${x} ${y + 9}l${ARROW} -3.5v7z`];
}
