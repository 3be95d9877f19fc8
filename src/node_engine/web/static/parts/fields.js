// One field of a form, made from a JSON Schema. `read()` gives its value, or undefined if it is left empty.

import { h } from "../lib/dom.js";
import { asText, isObject, parse, pretty, typeOf } from "../lib/json.js";

const MAX_DEPTH = 4;
let made = 0;

/** The fields of an object's schema. `top` is what `$ref`s start from. */
export function fieldsOf(schema, top = schema, depth = 0) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  return Object.entries(isObject(schema.properties) ? schema.properties : {}).map(([name, each]) =>
    field(name, resolved(each, top), required.includes(name), top, depth),
  );
}

export function valuesOf(fields) {
  return Object.fromEntries(fields.map((each) => [each.name, each.read()]).filter(([, value]) => value !== undefined));
}

/** With its reference followed, and "or null" taken away. */
function resolved(schema, top) {
  if (!isObject(schema)) return {};
  const choices = [schema.anyOf ?? []].flat().filter((each) => each?.type !== "null");
  if (choices.length === 1) schema = { ...choices[0], ...schema };
  const steps = typeof schema.$ref === "string" ? schema.$ref.split("/").slice(1) : [""];
  const types = [schema.type].flat().filter((type) => type !== "null");
  const target = steps.reduce((inside, key) => inside?.[key], top);
  return { ...target, ...schema, type: (types.length === 1 && types[0]) || target?.type };
}

function field(name, schema, required, top, depth) {
  const id = `field-${++made}`;
  const title = asText(schema.title ?? name);
  const help = schema.description && h("p.help", { id: `${id}-help` }, asText(schema.description));
  if (isObject(schema.properties) && required && !("default" in schema) && depth < MAX_DEPTH) {
    const inner = fieldsOf(schema, top, depth + 1);
    const element = h(
      "fieldset.group",
      {},
      h("legend", {}, title),
      help,
      inner.map((each) => each.element),
    );
    return { name, element, read: () => valuesOf(inner), isEdited: () => true };
  }
  const attributes = { id, required: required && !("default" in schema), "aria-describedby": help && help.id };
  const { control, read, hint } = controlFor(schema)(schema, attributes, title);
  const label = h("label", { for: id }, title);
  const element = h("div.field", {}, h("div.caption", {}, label, hint && h("span.hint", {}, hint)), help, control);
  const first = JSON.stringify(read());
  return { name, element, read, isEdited: () => JSON.stringify(read()) !== first };
}

function controlFor(schema) {
  if (Array.isArray(schema.enum) || schema.type === "boolean") return oneOf;
  if (schema.format === "password" || schema.writeOnly) return masked;
  return { string: text, number: numeric, integer: numeric }[schema.type] ?? json;
}

function oneOf(schema, { id, required }, title) {
  const values = schema.enum ?? [true, false];
  const label = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : asText(value));
  const isDefault = (value) => "default" in schema && asText(value) === asText(schema.default);
  if (values.length > 4) {
    const options = values.map((value) => h("option", { selected: isDefault(value) }, label(value)));
    const control = h("select", { id, required }, h("option", { value: "" }, "Choose…"), options);
    return { control, read: () => values[control.selectedIndex - 1] };
  }
  const radios = values.map((value) => h("input", { type: "radio", name: id, required, checked: isDefault(value) }));
  const labelled = radios.map((radio, index) => h("label", {}, radio, label(values[index])));
  const control = h("div.radios", { role: "radiogroup", "aria-label": title }, labelled);
  return { control, read: () => values[radios.findIndex((radio) => radio.checked)] };
}

function masked(schema, attributes) {
  const control = h("input", { ...attributes, type: "password", autocomplete: "off" });
  return { control, read: () => control.value.trim() || undefined };
}

function text(schema, attributes) {
  const placeholder = Array.isArray(schema.examples) && asText(schema.examples[0]);
  const control = h("textarea", { ...attributes, rows: 1, placeholder }, asText(schema.default ?? ""));
  return { control, read: () => control.value || (typeof schema.default === "string" ? "" : undefined) };
}

function numeric(schema, attributes) {
  const limits = { min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" };
  const control = h("input", { ...attributes, ...limits, type: "number", value: asText(schema.default ?? "") });
  const read = () => (/^-?[1-9]\d*$/.test(control.value) ? parse(control.value) : control.valueAsNumber);
  return { control, read: () => (control.value ? read() : undefined) };
}

/** A field of no type takes JSON if that is what it holds, and else text. */
function json(schema, attributes) {
  const given = schema.default ?? "";
  const shown = typeof given === "string" && (schema.type || !given) ? given : pretty(given);
  const placeholder = { array: "[ ]", object: "{ }" }[schema.type];
  const control = h("textarea.code", { ...attributes, rows: 1, spellcheck: "false", placeholder }, shown);
  function read() {
    control.setCustomValidity("");
    if (!control.value.trim()) return undefined;
    try {
      const value = parse(control.value);
      if (placeholder && ![schema.type, "null"].includes(typeOf(value))) throw new Error(`It must be ${placeholder}`);
      return value;
    } catch (error) {
      if (schema.type) control.setCustomValidity(`This is not the JSON that is wanted. ${error.message}.`);
      return control.value;
    }
  }
  control.addEventListener("input", read);
  return { control, read, hint: schema.type ? `JSON ${asText(schema.type)}` : "Text or JSON" };
}
