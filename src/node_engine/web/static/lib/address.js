// Every view has an address after the `#`: a path, and a query for its filters and selection.

/** A template tag that escapes each value as one part of a path. */
export const path = (texts, ...values) => String.raw(texts, ...values.map(encodeURIComponent));

/** The same for a flow's path, whose slashes stay. */
export const flowPath = (text) => text.split("/").map(encodeURIComponent).join("/");

export function withQuery(start, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `${start}?${new URLSearchParams(given)}` : start;
}

export function currentAddress() {
  const [, where, query] = /^#?\/?([^?]*?)\/?(?:\?(.*))?$/s.exec(location.hash);
  return { path: where, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Notes a change of view in the address, without showing the page anew. Returns the whole query. */
export function remember(changes) {
  const { path: where, query } = currentAddress();
  history.replaceState(null, "", withQuery(`#/${where}`, { ...query, ...changes }));
  return currentAddress().query;
}

export function go(address) {
  location.hash = address;
}
