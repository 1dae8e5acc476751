// One message, or one tool call, as an element.

import { argumentList, brief, button, el, fileChips, fold } from "./dom.js";

export function userMessage(message, { revise }) {
  const bubble = el("div.bubble", fileChips(message.files), message.text);
  const actions = el("div.actions", button("Edit", edit, ".quiet"), button("Regenerate", () => revise(message), ".quiet"));
  const node = el("div.message.user", bubble, actions);

  function edit() {
    const text = el("textarea", { value: message.text, rows: 3, ariaLabel: "Edit the message" });
    const cancel = () => (node.replaceChildren(bubble, actions), actions.firstChild.focus());
    const onsubmit = async (event) => {
      event.preventDefault();
      await revise(message, text.value);
    };
    node.replaceChildren(el("form.editor", { onsubmit }, text,
      el("div.row", el("span.muted.grow", "What follows this message is replaced."),
        button("Cancel", cancel, ".quiet"), el("button.primary", "Save and send"))));
    text.focus();
  }
  return node;
}

/** Its `update(message)` takes the reply as it grows, and keeps an open fold open. */
export function reply(message, { fork }) {
  const thinking = fold("thinking", "Thinking", () => el("p", message.thinking));
  const prose = el("div.prose");
  const node = el("div.message.assistant", thinking, prose);
  node.update = (next) => {
    const [thought, html] = [next.thinking !== message.thinking, next.html !== node.html];
    message = next;
    thinking.hidden = !message.thinking;
    if (thought) thinking.refill();
    // The one place where markup is set. The server made it from Markdown, with raw HTML off.
    if (html) prose.innerHTML = node.html = message.html;
  };
  node.finish = () => {
    node.calls = message.calls.map(toolCall);
    node.append(...node.calls);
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
    if (message.html && !message.calls.length) {
      const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(prose.innerText), ".quiet");
      node.append(el("div.actions", copy, button("Fork from here", () => fork(message.position + 1), ".quiet")));
    }
  };
  node.update(message);
  return node;
}

function toolCall(call) {
  let result;
  const status = el("span.status");
  const node = fold("call", [el("span.code", call.name), el("span.muted.brief", brief(call.arguments)), status], () => [
    argumentList(result?.editedArguments ?? call.arguments),
    result?.approvedBy && el("p.muted", `${result.editedArguments ? "Edited and approved" : "Approved"} by ${result.approvedBy}.`),
    result && fileChips(result.files),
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
    if (message.denied) node.showStatus("Denied", "bad");
    result = message;
    node.refill();
  };
  return node;
}
