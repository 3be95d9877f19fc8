import { svg } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

// Strokes on a grid of 16.
const PATHS = {
  completed: `${RING}M5.4 8.2l1.8 1.8l3.4-3.8`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  paused: `${RING}M6.5 6v4M9.5 6v4`,
  cancelled: `${RING}M5.5 8h5`,
  interrupted: `${RING}M8 5v3.3M8 10.8v.1`,
  skipped: `${RING}M3.7 12.3l8.6-8.6`,
  running: "M14.25 8a6.25 6.25 0 1 1-6.25-6.25",
  idle: RING,
  model: "M8 1.8c.6 3.7 2.5 5.6 6.2 6.2c-3.7.6-5.6 2.5-6.2 6.2c-.6-3.7-2.5-5.6-6.2-6.2c3.7-.6 5.6-2.5 6.2-6.2z",
  call: "M6 2.5c-1.5 0-2 .6-2 2v1.5c0 1-.6 2-1.7 2c1.1 0 1.7 1 1.7 2v1.5c0 1.4.5 2 2 2M10 2.5c1.5 0 2 .6 2 2v1.5c0 1 .6 2 1.7 2c-1.1 0-1.7 1-1.7 2v1.5c0 1.4-.5 2-2 2",
  flow: "M2.5 2.5h4v4h-4zM9.5 9.5h4v4h-4zM4.5 6.5v3a2 2 0 0 0 2 2h3",
  chevron: "M6 4l4 4l-4 4",
  play: "M4.5 2.8v10.4l8.5-5.2z",
  chat: "M2.5 4.5a2 2 0 0 1 2-2h7a2 2 0 0 1 2 2v4.5a2 2 0 0 1-2 2h-4.5l-3 2.7v-2.8a2 2 0 0 1-1.5-1.9z",
  fork: "M8 14v-5l-4.5-4.5M8 9l4.5-4.5M3 7.5v-3.5h3.5M13 7.5v-3.5h-3.5",
  download: "M8 2.5v8M4.8 7.5l3.2 3.2l3.2-3.2M3 13.5h10",
  upload: "M8 10.7v-8M4.8 5.7l3.2-3.2l3.2 3.2M3 13.5h10",
  stop: "M4 4h8v8h-8z",
  send: "M8 13v-10M3.8 7.2l4.2-4.2l4.2 4.2",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6v-3.5h3.5M10 2.5h3.5v3.5M13.5 10v3.5h-3.5M6 13.5h-3.5v-3.5",
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8h.5",
  key: "M5 7.5a3.2 3.2 0 1 0 .1 0M7.4 8.5l6-6M11 5l2 2",
  theme: "M13.5 9.7a5.9 5.9 0 1 1-7.2-7.2a5.6 5.6 0 0 0 7.2 7.2z",
};

export function icon(name) {
  const attributes = { viewBox: "0 0 16 16", "aria-hidden": "true", "data-icon": name };
  return svg("svg.icon", attributes, svg("path", { d: PATHS[name] ?? RING }));
}
