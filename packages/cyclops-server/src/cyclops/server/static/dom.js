// Building elements, and talking to the server. A string is always put in as text.

export const $ = (id) => document.getElementById(id);

/** `el("p.muted", { title: "x" }, "text", child)`. Children that are null or false are left out. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  node.append(...present(rest));
  return node;
}

export const present = (children) => children.flat().filter(Boolean);

export const button = (label, onclick, kind = "") =>
  el(`button${kind}`, { type: "button", onclick }, label);

/** A fold whose inside is built when it is first opened, so that long conversations stay light. */
export function fold(kind, summary, build) {
  const inside = el("div.inside");
  const node = el(`details.${kind}`, el("summary", summary), inside);
  node.refill = () => node.open && inside.replaceChildren(...present([build()]));
  node.addEventListener("toggle", node.refill);
  return node;
}

/** The reply's JSON. A failure is thrown with the server's words, and its JSON as `reply`. */
export async function api(path, body, method = body ? "POST" : "GET") {
  const sent = body && { headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { method, ...sent }).catch(() => {
    throw new Error("The server cannot be reached. Check your connection, and try again.");
  });
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  const message = reply?.error ?? `The server answered ${response.status}. Reload the page.`;
  throw Object.assign(new Error(message), { reply, status: response.status });
}

// crypto.randomUUID exists only on HTTPS and localhost.
export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(10))].map((n) => n.toString(16).padStart(2, "0")).join("");

/** Spells out characters that would hide or reorder the text that a person is asked to judge. */
export const visible = (text) =>
  text.replace(/[\p{Cf}\p{Co}\0-\x08\x0b-\x1f\x7f]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const argumentList = (values) =>
  el("dl.arguments", Object.entries(values).flatMap(([name, value]) => [
    el("dt", visible(name)),
    el("dd", visible(asText(value))),
  ]));

export const brief = (values) =>
  Object.values(values).map((value) => asText(value).replace(/\s+/g, " ")).join(", ").slice(0, 120);

export function ago(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : new Date(time).toLocaleDateString();
}

export const fileChips = (files) =>
  files.length > 0 && el("ul.chips", files.map((file) =>
    file.image ? el("li.picture", el("img", { src: file.image, alt: file.name })) : el("li", file.name)));

/** Tells the sidebar and the inbox to look again. */
export const announceChange = () => dispatchEvent(new Event("changed"));
