// The answer to an external call: text, or a form where its arguments hold a JSON Schema.

import { button, el } from "./dom.js";

export function answerForm(call, send, decline) {
  const { url, server } = call.arguments;
  if (server && /^https?:\/\//i.test(url)) {
    // An MCP server wants the person to visit a page.
    const link = el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, "Open the page");
    return el("div.row", link, button("Done", () => send(true), ".primary"), decline);
  }
  const schema = call.arguments.requested_schema;
  const fields = Object.entries(schema?.properties ?? {}).map(([name, property]) =>
    ({ name, ...field(property ?? {}, Array.isArray(schema.required) && schema.required.includes(name)), property }));
  const text = el("textarea", { rows: 2, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    send(schema?.properties ? Object.fromEntries(fields.map((each) => [each.name, each.read()])) : text.value);
  };
  const labels = fields.map(({ name, input, property }) =>
    el("label", String(property?.title ?? name), input, property?.description && el("small.muted", String(property.description))));
  return el("form", { onsubmit },
    schema?.properties ? labels : el("label", "Your answer", text),
    el("div.row", el("button.primary", "Answer"), decline));
}

/** `read` gives undefined for a field that was left empty, which JSON leaves out. */
function field(property, required) {
  const multiple = property.type === "array";
  const { enum: values, oneOf, anyOf } = multiple ? property.items ?? {} : property;
  const choices = values?.map((value) => ({ const: value })) ?? (oneOf ?? anyOf)?.filter((each) => "const" in each);
  if (choices?.length) {
    const options = choices.map((each) =>
      el("option", { selected: [property.default].flat().includes(each.const) }, String(each.title ?? each.const)));
    const input = el("select", { required, multiple }, !multiple && el("option", { value: "" }), options);
    const chosen = () => choices.filter((_, n) => options[n].selected).map((each) => each.const);
    return { input, read: () => (multiple ? chosen() : chosen()[0]) };
  }
  if (property.type === "boolean") {
    const input = el("input", { type: "checkbox", checked: property.default === true });
    return { input, read: () => input.checked };
  }
  const isNumber = ["number", "integer"].includes(property.type);
  const type = isNumber ? "number" : { email: "email", uri: "url", date: "date" }[property.format] ?? "text";
  const limits = { min: property.minimum ?? "", max: property.maximum ?? "", step: property.type === "number" ? "any" : 1 };
  const input = el("input", { type, required, value: property.default ?? "", ...limits });
  return { input, read: () => (input.value === "" ? undefined : isNumber ? input.valueAsNumber : input.value) };
}
