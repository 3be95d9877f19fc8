// Folds a run's events into a tree of spans: flows hold nodes, and nodes hold calls and further flows.
// A span's state is one of a run's statuses, or skipped. Its times leave out waits for a person.

const keyOf = (path) => path.join("-");
const FLOW = "flow"; // ends a flow's key, since a flow has the path of the node that runs it

export class Trace {
  spans = []; // in the order that they started, so a span comes after its parent
  changes = new Map(); // what a fork changed, by path
  nodes = 0;
  #byKey = new Map();
  #asking = new Map();
  #idle = 0;
  #last = null;
  #paused = false;

  constructor(name = "") {
    this.root = this.#add(null, FLOW, { role: "flow", name, path: [] });
  }

  find(key) {
    return this.#byKey.get(key);
  }

  /** Milliseconds since the start. */
  get now() {
    const ticking = this.root.end === null && this.root.state !== "interrupted" && !this.#paused && this.#last !== null;
    return Math.max(this.#last ?? 0, ticking ? Date.now() : 0) - this.#idle;
  }

  took(span) {
    return (span.end ?? this.now) - span.start;
  }

  /** Whether nobody is executing the run, which no event tells. Returns whether that changed any span. */
  setAbandoned(abandoned) {
    if (!abandoned && this.root.state !== "interrupted") return false;
    const [from, to] = abandoned ? ["running", "interrupted"] : ["interrupted", "running"];
    const open = this.spans.filter((span) => span.state === from);
    for (const span of open) Object.assign(span, { state: to, version: span.version + 1 });
    return open.length > 0;
  }

  add({ type, data }) {
    // The engine's own line in the log tells that a run was resumed, recovered or forked.
    const woken = type === "resume" || (type === "log" && data.namespace === "engine" && !data.path.length);
    if (this.#last === null || woken) this.#idle += data.timestamp - (this.#last ?? 0);
    if (woken || type === "pause") this.#paused = !woken;
    this.#last = data.timestamp;
    const span = this.#fold(type, data, data.timestamp - this.#idle);
    if (span) span.version++;
  }

  /** Returns the span that the event changed. */
  #fold(type, data, at) {
    const { path = [] } = data;
    switch (type) {
      case "start":
        return Object.assign(this.root, { inputs: data.inputs });
      case "graphstart":
        return this.#startFlow(data, at);
      case "nodestart":
      case "skip":
        return this.#startNode(type, data, at);
      case "callstart": {
        const fields = { role: "call", name: data.name, type: data.kind, inputs: data.arguments, path, start: at };
        return this.#add(this.#over(path.slice(0, -1)), keyOf(path), fields);
      }
      case "graphend":
        return path.length ? this.#end(this.find(keyOf([...path, FLOW])), at, {}) : null;
      case "nodeend":
        return this.#end(this.find(keyOf(path)), at, {
          outputs: data.outputs,
          error: data.error,
          effects: data.effects,
        });
      case "callend":
        return this.#end(this.find(keyOf(path)), at, { outputs: data.result, error: data.error, usage: data.usage });
      case "output":
        return Object.assign(this.root, { outputs: data.outputs });
      case "end":
      case "error":
        return this.#end(this.root, at, { error: data.error && (data.error.error ?? data.error) });
      case "input":
      case "secret":
        return this.#ask(data.request, this.#over(data.path ?? data.request.split("-")));
      case "answer":
        return this.#answered(data.request, data.values);
      case "log":
      case "message":
      case "chunk":
        return this.#note(this.#over(path), type, data, at);
    }
  }

  #add(parent, key, fields) {
    const known = this.find(key);
    if (known) return Object.assign(known, fields, { state: "running", end: null, error: undefined, streamed: "" });
    const depth = parent ? parent.depth + 1 : 0;
    const span = { key, parent, depth, state: "running", start: 0, end: null, version: 0, tokens: 0, ...fields };
    Object.assign(span, { children: [], logs: [], answers: [], streamed: "" });
    parent?.children.push(span);
    this.spans.push(span);
    this.#byKey.set(key, span);
    if (span.role === "node" && span.state !== "skipped") this.nodes++;
    return span;
  }

  /** The nearest node or call at or above this path. */
  #over(path) {
    for (let length = path.length; length > 0; length--) {
      const span = this.find(keyOf(path.slice(0, length)));
      if (span) return span;
    }
    return this.root;
  }

  #startFlow({ path, graph, kind }, at) {
    const name = String(graph?.key ?? graph?.title ?? graph?.name ?? graph?.entry ?? this.#unnamed(path));
    const fields = { role: "flow", definition: graph, kind, path, start: at };
    if (!path.length) return Object.assign(this.root, fields, { name: this.root.name || name, start: 0 });
    return this.#add(this.#over(path), keyOf([...path, FLOW]), { ...fields, name });
  }

  /** The flows of a map are told apart by their number. */
  #unnamed(path) {
    return path.length && !this.find(keyOf(path)) ? `flow ${path.at(-1)}` : "flow";
  }

  #startNode(type, { path, node, inputs }, at) {
    const flow = this.find(keyOf([...path.slice(0, -1), FLOW])) ?? this.root;
    const fields = { role: "node", name: String(node.id), type: String(node.type), inputs, path, start: at };
    if (type === "nodestart") return this.#add(flow, keyOf(path), fields);
    // A board skips a node each time that only some of its inputs have come, which is not worth a row.
    return flow.kind === "board" ? null : this.#add(flow, keyOf(path), { ...fields, state: "skipped", end: at });
  }

  #end(span, at, outcome) {
    if (!span) return null;
    const cancelled = ["Cancelled", "CancelledError"].includes(outcome.error?.type);
    const state = cancelled ? "cancelled" : outcome.error ? "failed" : "completed";
    for (const child of span.children) if (child.end === null) this.#abandon(child, at);
    for (let above = span; above && outcome.usage; above = above.parent) {
      above.tokens += outcome.usage.total_tokens ?? 0;
      above.version++;
    }
    return Object.assign(span, outcome, { state, end: at });
  }

  /** What was still open when its parent ended. A flow has no event for failing, so its last node tells. */
  #abandon(span, at) {
    const last = span.role === "flow" ? span.children.at(-1) : null;
    for (const child of span.children) if (child.end === null) this.#abandon(child, at);
    const failed = last?.state === "failed";
    Object.assign(span, { state: failed ? "failed" : "cancelled", end: failed ? last.end : at });
    span.version++;
  }

  #ask(request, span) {
    this.#asking.set(request, span);
    return this.#wait(span, 1);
  }

  #answered(request, values) {
    const span = this.#asking.get(request);
    if (!this.#asking.delete(request)) return null;
    span.answers.push(values);
    return this.#wait(span, -1);
  }

  #wait(asker, change) {
    for (let span = asker; span; span = span.parent) {
      span.questions = (span.questions ?? 0) + change;
      if (span.end === null) span.state = span.questions ? "paused" : "running";
      span.version++;
    }
    return asker;
  }

  #note(span, type, data, at) {
    if (type === "chunk") span.streamed += data.text;
    else if (type === "log") span.logs.push({ at, level: data.level, message: data.message });
    else span.logs.push({ at, level: "event", message: data.event, data: data.data });
    return span;
  }
}
