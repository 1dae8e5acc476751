// The answer to an external call: text, or a form where its arguments hold a JSON Schema.

import { button, el } from "./dom.js";

/** `send` gets the answer as JSON text, in which a long number stays exact. */
export function answerForm(call, send, decline, fail) {
  const { url, server } = call.arguments;
  if (server && /^https?:\/\//i.test(url)) {
    // An MCP server wants the person to visit a page.
    const link = el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, "Open the page");
    return el("div.row", link, button("Done", () => send("true"), ".primary"), decline);
  }
  const schema = call.arguments.requested_schema;
  const fields = Object.entries(schema?.properties ?? {}).map(([name, property]) =>
    ({ name, ...field(property ?? {}, Array.isArray(schema.required) && schema.required.includes(name)), property }));
  const text = el("textarea", { rows: 2, required: true });
  const filledIn = () => fields.flatMap(({ name, read }) => (read() === undefined ? [] : `${JSON.stringify(name)}:${read()}`));
  const onsubmit = (event) => {
    event.preventDefault();
    try {
      send(schema?.properties ? `{${filledIn().join(",")}}` : JSON.stringify(text.value));
    } catch (error) {
      fail(error.message);
    }
  };
  const labels = fields.map(({ name, input, hint, property }) =>
    el("label", String(property?.title ?? name), input, [property?.description, hint].filter(Boolean).map((note) => el("small.muted", String(note)))));
  return el("form", { onsubmit },
    schema?.properties ? labels : el("label", "Your answer", text),
    el("div.row", el("button.primary", "Answer"), decline));
}

/** An optional value is declared as one of its own type or null. */
function withoutNull(property) {
  const others = (property.anyOf ?? property.oneOf)?.filter((option) => option?.type !== "null");
  if (others?.length === 1) return { ...property, anyOf: undefined, oneOf: undefined, ...others[0] };
  return { ...property, type: [property.type].flat().find((type) => type !== "null") };
}

function asJson(text, { type }) {
  if (!["number", "integer", "boolean", "object", "array"].includes(type)) return JSON.stringify(text);
  const json = text.trim().replace(/^(-?)\./, "$10.").replace(/^(-?)0+(?=\d)/, "$1");
  try {
    JSON.parse(json);
  } catch {
    throw new Error(`“${text}” is not ${{ number: "a number", integer: "a whole number", boolean: "true or false" }[type] ?? "JSON"}.`);
  }
  return json;
}

/** `read` gives the value as JSON text, or undefined for a field that was left empty. */
function field(declared, required) {
  const property = withoutNull(declared), multiple = property.type === "array";
  const item = multiple ? withoutNull(property.items ?? {}) : property;
  const choices = item.enum?.map((value) => ({ const: value })) ?? (item.oneOf ?? item.anyOf)?.filter((option) => "const" in option);
  if (choices?.length) {
    const options = choices.map((option) =>
      el("option", { selected: [property.default].flat().includes(option.const) }, String(option.title ?? option.const)));
    const input = el("select", { required, multiple }, !multiple && el("option", { value: "" }), options);
    const chosen = () => choices.filter((_, n) => options[n].selected).map((option) => option.const);
    return { input, read: () => JSON.stringify(multiple ? chosen() : chosen()[0]) };
  }
  if (property.type === "boolean") {
    const input = el("input", { type: "checkbox", checked: property.default === true });
    return { input, read: () => String(input.checked) };
  }
  if (multiple) {
    const input = el("textarea", { required, rows: 3, value: [property.default ?? []].flat().join("\n") });
    const lines = () => input.value.split("\n").map((line) => line.trim()).filter(Boolean);
    return { input, hint: "One on each line.", read: () => (lines().length ? `[${lines().map((line) => asJson(line, item)).join(",")}]` : undefined) };
  }
  const isNumber = ["number", "integer"].includes(property.type);
  const type = isNumber ? "number" : { email: "email", uri: "url", date: "date" }[property.format] ?? "text";
  const limits = { min: property.minimum ?? "", max: property.maximum ?? "", step: property.type === "number" ? "any" : 1 };
  const input = el("input", { type, required, value: property.default ?? "", ...limits });
  return { input, hint: property.type === "object" && "As JSON.", read: () => (input.value === "" ? undefined : asJson(input.value, property)) };
}
