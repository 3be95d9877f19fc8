// JSON, with whole numbers that are too long for JavaScript kept digit for digit.

const LONG = /(^|[:,[\s])-?\d{16}/;

function exact(key, value, { source } = {}) {
  return /^-?\d{16,}$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
}

export const parse = (text) => JSON.parse(text, LONG.test(text) ? exact : undefined);

export const pretty = (value) => JSON.stringify(value, null, 2);

/** "string", "number", "boolean", "null", "array" or "object", as in JSON Schema. */
export function typeOf(value) {
  if (value === null || value === undefined) return "null";
  if (JSON.isRawJSON?.(value)) return "number";
  return Array.isArray(value) ? "array" : typeof value;
}

export const isObject = (value) => typeOf(value) === "object";

export const isEmpty = (value) => typeOf(value) === "null" || (typeof value === "object" && !Object.keys(value).length);

/** Text as it is, and anything else as JSON. */
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
