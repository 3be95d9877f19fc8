// Calls the service. Paths are relative, so the pages also work below a proxy's prefix.

import { withQuery } from "./address.js";
import { parse } from "./json.js";

const TOKEN = "node-engine.token";

/** Fires `reached`, with whether the service answered, and `refused` when it wants a token. */
export const service = new EventTarget();

/** Its message is written for the user. Status 0 means that there was no answer. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return this.status === 0 || this.status > 500;
  }
}

export const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export function storeToken(token, lasting) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN);
  if (token) (lasting ? localStorage : sessionStorage).setItem(TOKEN, token);
}

export async function request(path, options = {}) {
  const token = storedToken();
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...options.headers };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => null);
  options.signal?.throwIfAborted();
  service.dispatchEvent(new CustomEvent("reached", { detail: response !== null }));
  if (!response) throw new Refusal(0, "The service does not answer. Is it still running?");
  if (response.ok) return response;
  if (response.status === 401) service.dispatchEvent(new Event("refused"));
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `The service answered ${response.status}.`);
}

async function json(path, options) {
  const text = await (await request(path, options)).text().catch(() => null);
  options.signal?.throwIfAborted();
  if (text === null) throw new Refusal(0, "The service's answer was cut off.");
  return parse(text);
}

export const get = (path, query, signal) => json(withQuery(path, query), { signal });

/** A file is sent as it is, and any other body as JSON. */
export function post(path, body = {}, signal) {
  const headers = { "Content-Type": "application/json" };
  return json(path, { method: "POST", headers, signal, body: body instanceof Blob ? body : JSON.stringify(body) });
}
