// One message, or one tool call, as an element.

import { argumentList, brief, button, closesOnEscape, el, fileChips, fold } from "./dom.js";

export function userMessage(message, { revise, fileAddress }) {
  const bubble = el("div.bubble", fileChips(message.files, fileAddress(message)), message.text);
  const actions = el("div.actions", button("Edit", edit, ".quiet"), button("Regenerate", () => revise(message), ".quiet"));
  const node = el("div.message.user", bubble, actions);

  function edit() {
    const text = el("textarea", { value: message.text, rows: 3, ariaLabel: "Edit the message" });
    const kept = new Set(message.files.keys());
    const files = el("ul.chips", message.files.map((file, n) => {
      const remove = button("×", () => (kept.delete(n), remove.parentNode.remove(), text.focus()), ".quiet");
      return el("li", file.name, Object.assign(remove, { ariaLabel: `Remove ${file.name}` }));
    }));
    const cancel = () => (node.replaceChildren(bubble, actions), actions.firstChild.focus());
    const onsubmit = async (event) => {
      event.preventDefault();
      await revise(message, { text: text.value, keptFiles: [...kept] });
    };
    node.replaceChildren(closesOnEscape(el("form.editor", { onsubmit }, files, text,
      el("div.row", el("span.muted.grow", "What follows this message is replaced."),
        button("Cancel", cancel, ".quiet"), el("button.primary", "Save and send"))), cancel));
    text.focus();
  }
  return node;
}

/** Makes `node`'s children like `wanted`'s, and keeps those that can stay, so a selection does too. */
function morph(node, wanted) {
  const [had, next] = [[...node.childNodes], [...wanted.childNodes]];
  next.forEach((child, n) => {
    const old = had[n];
    if (!old) node.append(child);
    else if (old.nodeType === Node.TEXT_NODE && child.nodeType === Node.TEXT_NODE) {
      if (child.data.startsWith(old.data)) old.appendData(child.data.slice(old.length));
      else old.data = child.data;
    } else if (old.cloneNode().isEqualNode(child.cloneNode())) morph(old, child);
    else old.replaceWith(child);
  });
  for (const extra of had.slice(next.length)) extra.remove();
}

/** Its `update(message)` takes the reply as it grows, and keeps an open fold open. */
export function reply(message, { fork, fileAddress }) {
  const thinking = fold("thinking", "Thinking", () => el("p", message.thinking));
  const prose = el("div.prose");
  const node = el("div.message.assistant", thinking, prose);
  node.update = (next) => {
    const [thought, html] = [next.thinking !== message.thinking, next.html !== node.html];
    message = next;
    thinking.hidden = !message.thinking;
    if (thought) thinking.refill();
    // The one place where markup is set. The server made it from Markdown, with raw HTML off.
    if (html) morph(prose, el("div", { innerHTML: (node.html = message.html) }));
  };
  node.finish = () => {
    node.calls = message.calls.map((call) => toolCall(call, fileAddress));
    node.append(fileChips(message.files, fileAddress(message)) || "", ...node.calls);
    for (const block of prose.querySelectorAll("pre, table")) block.tabIndex = 0;
    const links = message.sources.filter((source) => /^https?:\/\//i.test(source.url));
    if (links.length) {
      node.append(el("ul.chips", links.map(({ url, title }) =>
        el("li", el("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, title || url)))));
    }
    for (const { number, document_id, page, heading, text } of message.sources.filter((source) => source.number)) {
      const place = [document_id, page && `page ${page}`, heading].filter(Boolean).join(", ");
      node.append(fold("source", `[${number}] ${place}`, () => el("pre", text)));
    }
    if (message.error) node.append(el("p.error", message.error));
    else if (message.stopReason === "aborted") node.append(el("p.muted", "Stopped."));
    else if (message.stopReason === "length") node.append(el("p.muted", "The reply reached its length limit. Ask for the rest."));
    else node.isEmpty = !message.html && !message.calls.length && !message.files.length;
    if (message.markdown) {
      const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(message.markdown), ".quiet");
      node.append(el("div.actions", copy, button("Fork from here", () => fork(message.position + 1), ".quiet")));
    }
  };
  node.update(message);
  return node;
}

/** The call's arguments, with what a person made of them. */
function withEdit(asked, edited) {
  if (!edited) return asked;
  const [before, after] = [asked, edited].map((fields) => new Map(fields.map((field) => [field.name, field.asked])));
  return [...new Set([...before.keys(), ...after.keys()])].map((name) =>
    ({ name, asked: before.get(name), ran: before.get(name) === after.get(name) ? undefined : after.get(name) ?? null }));
}

function toolCall(call, fileAddress) {
  let result;
  const [status, summary] = [el("span.status"), el("span.muted.brief", brief(call.fields))];
  const node = fold("call", [el("span.code", call.name), summary, status], () => [
    argumentList(withEdit(call.fields, result?.editedFields)),
    result?.approvedBy && el("p.muted", `${result.editedFields ? "Edited and approved" : "Approved"} by ${result.approvedBy}.`),
    result && fileChips(result.files, fileAddress(result)),
    result?.text && el("pre", { tabIndex: 0 }, result.text),
  ]);
  node.callId = call.id;
  node.showStatus = (text, kind = "") => {
    if (result) return;
    status.textContent = text;
    status.className = `status ${kind}`;
  };
  node.setResult = (message) => {
    const isUntrusted = message.taint.length > 0;
    node.showStatus(message.isError ? "Failed" : isUntrusted ? "Done · untrusted" : "Done", message.isError ? "bad" : "");
    if (message.isOutcomeUnknown) node.showStatus("Cut off · may have run", "bad");
    if (message.denied) node.showStatus("Denied", "bad");
    if (message.editedFields) summary.textContent = `${brief(message.editedFields)} (asked: ${brief(call.fields)})`;
    result = message;
    node.refill();
  };
  return node;
}
