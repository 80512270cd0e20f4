// Form fields generated from a JSON Schema. Values stay strings, so that JavaScript never rounds a number.

import { h } from "./dom.js";
import { joinDetails } from "./formatting.js";
import { FieldError } from "./forms.js";

export const COST_LIMIT_FIELD = "cost limit";
const NUMBER_PATTERN = /^(?:\+|(-))?(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[-+]?\d+)?$/i;
const PLACEHOLDERS = { array: "[…]", object: "{…}" };

const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 1).replace(/,\n */g, ", ").replace(/\n */g, ""));

function formatType(schema) {
  if (schema.anyOf) return [...new Set(schema.anyOf.map(formatType))].join(" or ");
  if (schema.type === "array" && schema.items?.type) return `array of ${formatType(schema.items)}`;
  return schema.format ?? [schema.type ?? "any"].flat().join(" or ");
}

const isStringSchema = (schema) => schema.type === "string" || schema.enum?.every((value) => typeof value === "string");

const isNumberSchema = (schema) => schema.type === "integer" || schema.type === "number";

function renderInput(schema, attributes) {
  const defaultText = schema.default === undefined ? "" : formatValue(schema.default);
  const allowedValues = schema.enum ?? (schema.type === "boolean" && [true, false]);
  if (allowedValues) {
    const serializeValue = isStringSchema(schema) ? formatValue : JSON.stringify;
    const options = allowedValues.map((value) => h("option", { value: serializeValue(value) }, formatValue(value)));
    return h("select", attributes, h("option", { value: "" }, defaultText ? `${defaultText} (default)` : "Choose…"), options);
  }
  // With `type: "number"`, a browser silently drops what it does not expect, such as the comma of 0,05.
  if (isNumberSchema(schema)) return h("input", { ...attributes, type: "text", autocomplete: "off", placeholder: defaultText });
  const jsonPlaceholder = PLACEHOLDERS[schema.type];
  return h("textarea", { ...attributes, rows: 1, class: jsonPlaceholder && "json", placeholder: defaultText || jsonPlaceholder });
}

export function renderField(name, label, schema, required) {
  const hint = joinDetails(!schema.enum && formatType(schema), Object.hasOwn(PLACEHOLDERS, schema.type) && "as JSON", required && "required");
  return h(
    "label.field",
    { key: name },
    h("span.label", null, h("b", null, label), " ", h("span.muted.small", null, hint)),
    renderInput(schema, { name, required }),
    schema.description && h("span.muted.small", null, schema.description),
  );
}

/** Renders a field for each property of `schema`, named `prefix` followed by the property's name. */
export function renderSchemaFields(schema, prefix, { enforceRequired = true } = {}) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const field = renderField(prefix + name, name, property, schema.required?.includes(name));
    if (!enforceRequired) field.querySelector("[name]").required = false;
    return field;
  });
}

/** Returns `text` as a JSON number, which `007` and `.5` are not, or "" if it is blank. Throws a FieldError otherwise. */
function normalizeNumber(text, fieldName, label) {
  if (!text.trim()) return "";
  const match = text.trim().match(NUMBER_PATTERN);
  if (!match) throw new FieldError(fieldName, `${label} must be a number such as 1500 or 0.05, with no comma or unit, and is “${text}”.`);
  const [, sign = "", integer, fraction, exponent = ""] = match;
  return `${sign}${integer || 0}${fraction ? `.${fraction}` : ""}${exponent}`;
}

/** Returns a pair of name and text for each field from `renderSchemaFields` that is not empty in `formData`. */
export function readSchemaFields(schema, prefix, formData) {
  return Object.keys(schema.properties ?? {})
    .map((name) => [name, (formData.get(prefix + name) ?? "").replaceAll("\r\n", "\n")])
    .map(([name, text]) => [name, isNumberSchema(schema.properties[name]) ? normalizeNumber(text, prefix + name, `\`${name}\``) : text])
    .filter(([, text]) => text !== "");
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Returns the `entries` from `readSchemaFields` as the JSON text of one object. */
export function serializeSchemaFields(schema, entries) {
  const members = entries.map(([name, text]) => {
    const property = schema.properties[name];
    const needsQuotes = isStringSchema(property) || !isJson(text) || (property.type?.includes("string") && text !== "null");
    return `${JSON.stringify(name)}: ${needsQuotes ? JSON.stringify(text) : text}`;
  });
  return `{${members.join(", ")}}`;
}

export function renderCostLimitField(currentLimit) {
  const description = "The maximum cost of the whole run, in US dollars.";
  return renderField(COST_LIMIT_FIELD, "Cost limit", { type: "number", description, default: currentLimit ?? undefined });
}

/** Returns the cost limit in `formData`, or null if it is blank. Throws a FieldError if it is invalid. */
export function readCostLimit(formData) {
  const text = normalizeNumber(formData.get(COST_LIMIT_FIELD), COST_LIMIT_FIELD, "The cost limit");
  if (!text) return null;
  const limit = Number(text);
  if (limit < 0 || limit === Infinity) throw new FieldError(COST_LIMIT_FIELD, `The cost limit must be zero or more, and finite, and is ${text}.`);
  return limit;
}

export const renderRadio = (name, value, label, attributes) => h("label.option", null, h("input", { type: "radio", name, value, ...attributes }), label);
