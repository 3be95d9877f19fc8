import { Refusal } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { isObject, typeOf } from "../lib/json.js";
import { fieldsOf, valuesOf } from "./fields.js";
import { problem } from "./notices.js";

/** A form that shows why `submit` failed, and keeps what was typed. Ctrl-Enter submits it. */
export function form(content, label, submit, ...otherButtons) {
  const [fault, send] = [h("div.fault", {}), h("button.button.primary", {}, label)];
  async function onsubmit(event) {
    event.preventDefault();
    if (send.ariaDisabled) return;
    send.ariaDisabled = "true";
    try {
      fill(fault);
      await submit();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(fault, problem(error.message));
    } finally {
      send.ariaDisabled = null;
    }
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }
  return h("form.form", { onsubmit, onkeydown }, content, fault, h("div.actions", {}, send, otherButtons));
}

/** The fields of an object's schema. Where it names none, one field takes the whole object as JSON. */
export function schemaFields(schema) {
  if (!isObject(schema?.properties)) {
    const [whole] = fieldsOf({ properties: { Values: { type: "object" } } });
    const values = () => whole.read() ?? {};
    return { elements: [whole.element], values, edits: values };
  }
  const fields = fieldsOf(schema);
  return {
    elements: fields.map((each) => each.element),
    values: () => valuesOf(fields),
    edits: () => valuesOf(fields.filter((each) => each.isEdited())),
  };
}

/** The schema with these values as its defaults. A value that it does not name gets a field of its own type. */
export function withDefaults(values, schema = {}) {
  const typed = (value) => (value === null ? {} : { type: typeOf(value) });
  const given = Object.entries(values).map(([name, value]) => [
    name,
    { ...(schema.properties?.[name] ?? typed(value)), default: value },
  ]);
  return { ...schema, properties: { ...schema.properties, ...Object.fromEntries(given) } };
}
