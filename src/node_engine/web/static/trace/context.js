// A step records only what it changed, so the context at a step is found by making those changes again.

export const isStep = (span) => span.role === "node" && span.parent.kind === "steps";

export function contextBefore(trace, step) {
  const flow = step.parent;
  const inherited = flow.parent && isStep(flow.parent) ? contextBefore(trace, flow.parent) : flow.inputs;
  const context = new Map(
    Object.entries({ ...flow.definition?.context, ...inherited, ...flow.parent?.inputs?.context }),
  );
  const grown = new Set(); // lists that are our own copies
  for (const each of flow.children) {
    for (const [key, value] of Object.entries(trace.changes.get(each.key) ?? {})) context.set(key, value);
    if (each === step) break;
    for (const [key, value] of Object.entries(each.outputs ?? {})) {
      const old = context.get(key);
      if (!each.effects?.appended?.includes(key) || !Array.isArray(old)) context.set(key, value);
      else {
        const list = grown.has(old) ? old : [...old];
        for (const item of value) list.push(item);
        grown.add(list);
        context.set(key, list);
      }
    }
    for (const key of each.effects?.removed ?? []) context.delete(key);
  }
  return context;
}

/** Each is `{key, how, value, old}`, where `how` is added, changed, appended or removed. */
export function contextChanges(trace, step) {
  const before = contextBefore(trace, step);
  const how = (key) => (step.effects?.appended?.includes(key) ? "appended" : before.has(key) ? "changed" : "added");
  return [
    ...Object.entries(step.outputs ?? {}).map(([key, value]) => ({ key, how: how(key), value, old: before.get(key) })),
    ...(step.effects?.removed ?? []).map((key) => ({ key, how: "removed", old: before.get(key) })),
  ];
}
