// Server-sent events, read with fetch because EventSource cannot send the token.

import { path } from "./address.js";
import { request } from "./api.js";
import { parse } from "./json.js";
import { sleep, unlessAway, untilVisible } from "./timing.js";

/**
 * Calls `heard(frames)` as frames arrive, until it returns false, and connects again whenever the stream ends.
 * A hidden tab lets go of its connection, since a browser allows only six to one host.
 */
export async function listen(address, heard, signal) {
  while (!signal.aborted) {
    await untilVisible();
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
    try {
      for await (const frames of framesOf(await request(address(), { signal: either }))) {
        if (signal.aborted || heard(frames) === false) return;
      }
    } catch (error) {
      if (!either.aborted) unlessAway(error);
    } finally {
      attempt.abort();
    }
    if (!document.hidden) await sleep(1000);
  }
}

async function* framesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) return;
    rest += value;
    if (!value.includes("\n")) continue;
    const blocks = rest.split("\n\n");
    rest = blocks.pop();
    yield blocks.map(frameOf);
  }
}

function frameOf(block) {
  const frame = {};
  for (const line of block.split("\n")) frame[line.slice(0, line.indexOf(":"))] = line.slice(line.indexOf(":") + 2);
  return frame;
}

/** Calls `heard(events)` with a run's events from number `after` on: the past, then live, until its last. */
export function followRun(run, after, heard, signal) {
  function take(frames) {
    const numbered = frames.filter((frame) => frame.id);
    if (!numbered.length) return true;
    const events = numbered.map((frame) => parse(frame.data));
    after = numbered.at(-1).id;
    heard(events);
    return !["end", "error"].includes(events.at(-1).type);
  }
  return listen(() => path`runs/${run}/events?after=${after}`, take, signal);
}
