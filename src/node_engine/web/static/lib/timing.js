// Keeps work that repeats from piling up.

import { Refusal } from "./api.js";

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Runs `work` once at a time. Calls made meanwhile become one more run, and all resolve after that. */
export function coalesced(work) {
  let running = null;
  let again = false;
  async function drain() {
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    return (running ??= Promise.resolve().then(drain));
  };
}

export function debounced(work, milliseconds, signal) {
  let timer;
  return (...given) => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || work(...given), milliseconds);
  };
}

/** Lets an error go if it only means that the service is away for now. */
export function unlessAway(error) {
  if (!(error instanceof Refusal && error.mayPass)) throw error;
}

/** Repeats `work` while the tab is visible, until it returns false. Slow work is repeated less often. */
export async function poll(work, signal, milliseconds = 1000) {
  for (let took = 0; ;) {
    await sleep(Math.max(milliseconds, 4 * took));
    await untilVisible();
    const started = performance.now();
    if (signal.aborted || (await work().catch(unlessAway)) === false) return;
    took = Math.min(performance.now() - started, 2000);
  }
}
