// Building elements. A string is always put in as text.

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

// crypto.randomUUID exists only on HTTPS and localhost.
export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(10))].map((n) => n.toString(16).padStart(2, "0")).join("");

/** Spells out characters that would hide or reorder the text that a person is asked to judge. */
export const visible = (text) =>
  text.replace(/[\p{Cf}\p{Co}\0-\x08\x0b-\x1f\x7f]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** `fields` are arguments as the server has written them out. An edited one also has `ran`. */
export const argumentList = (fields) =>
  el("dl.arguments", fields.flatMap(({ name, asked, ran }) => [
    el("dt", visible(name)),
    ran === undefined ? el("dd", visible(asked))
      : el("dd", el("strong", visible(ran ?? "(left out)")), el("span.muted", `  (asked: ${visible(asked ?? "nothing")})`)),
  ]));

export const brief = (fields) =>
  visible(fields.map(({ asked, ran }) => (ran === undefined ? asked : ran ?? "").replace(/\s+/g, " ")).join(", ").slice(0, 120));

export function ago(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : new Date(time).toLocaleDateString();
}

/** With `address`, a function of a file's number, each file is a link that opens it. */
export const fileChips = (files, address) =>
  files.length > 0 && el("ul.chips", files.map((file, n) => {
    const shown = file.image ? el("img", { src: file.image, alt: file.name }) : file.name;
    return el(file.image ? "li.picture" : "li", address ? el("a", { href: address(n), target: "_blank" }, shown) : shown);
  }));

/** Asks before something that cannot be undone. Resolves to whether the person has agreed. */
export function confirmed(title, action, ...explanation) {
  const dialog = $("confirm");
  $("confirm-title").textContent = title;
  $("confirm-text").replaceChildren(...present(explanation).map((part) => (typeof part === "string" ? el("p.muted", part) : part)));
  $("confirm-action").textContent = action;
  Object.assign(dialog, { returnValue: "" }).showModal();
  return new Promise((done) => (dialog.onclose = () => done(dialog.returnValue === "yes")));
}

/** Esc inside `node` cancels it, and does nothing else, such as stopping the run. */
export function closesOnEscape(node, cancel) {
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation();
    cancel();
  });
  return node;
}

/** Tells the sidebar and the inbox to look again. */
export const announceChange = () => dispatchEvent(new Event("changed"));
