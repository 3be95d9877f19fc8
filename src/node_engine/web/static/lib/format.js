// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export const count = (value) => whole.format(value);

export const counted = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;

export function number(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  return size >= 1000 ? whole.format(Math.round(value)) : short.format(value);
}

export function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 10) return `${Math.max(milliseconds, 0).toFixed(milliseconds < 0.1 ? 2 : 1)} ms`;
  if (milliseconds < 999.5) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(seconds < 10 ? 2 : 1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** Both take seconds since 1970. */
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString();

export function ago(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : day.format(seconds * 1000);
}

export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text);

/** Ids begin with the time, so it is their ends that differ. */
export const shortId = (id) => (/^[0-9a-f-]{24,}$/.test(id) ? id.slice(-8) : id);
