// A pending call: what it would do, why it waits, what the model had read, and the decision.

import { ago, announceChange, api, argumentList, asText, button, el, fileChips, fold, present, visible } from "./dom.js";
import { answerForm } from "./answer-form.js";

export function outcomeText(call) {
  if (call.outcome === "closed") return "No longer waiting: the conversation has moved on.";
  return `${call.outcome[0].toUpperCase()}${call.outcome.slice(1)} by ${call.decidedBy}, ${ago(call.decidedAt)}.`;
}

export function callCard(id, { inInbox = false } = {}) {
  const card = el("article.card", { tabIndex: -1 }, el("p.muted", "Loading…"));
  const problem = el("p.error", { role: "alert", hidden: true });
  const controls = el("fieldset.controls");

  function show(...children) {
    problem.hidden = true;
    controls.replaceChildren(...present(children));
  }

  card.settle = (call) => {
    const hadFocus = card.contains(document.activeElement) || controls.disabled;
    card.classList.add("settled");
    show(el("p.outcome", { role: "status" }, call ? outcomeText(call) : "Its conversation was deleted."));
    if (hadFocus) card.focus({ preventScroll: true });
  };

  async function decide(decision) {
    controls.disabled = true;
    try {
      card.settle((await api(`inbox/${id}`, decision)).call);
    } catch (error) {
      if (error.reply?.call) card.settle(error.reply.call);
      else fail(error.message);
    }
    controls.disabled = false;
    announceChange();
  }

  function fail(message) {
    problem.textContent = message;
    problem.hidden = false;
  }

  function ask(call, label, field, action, toDecision) {
    const cancel = () => (choices(call), controls.querySelector("button").focus());
    const onsubmit = (event) => {
      event.preventDefault();
      try {
        decide(toDecision(field.value));
      } catch (error) {
        fail(`The arguments are not valid JSON: ${error.message}`);
      }
    };
    show(el("form", { onsubmit }, el("label", label, field), el("div.row", action, button("Cancel", cancel, ".quiet"))));
    field.focus();
  }

  function choices(call) {
    const deny = button(call.kind === "external" ? "Decline…" : "Deny…", () =>
      ask(call, "Reason, which the model reads (optional)", el("input"), el("button.danger", "Deny"),
        (reason) => ({ approved: false, reason })));
    if (call.kind === "external") return show(answerForm(call, (answer) => decide({ answer }), deny));
    const json = asText(call.arguments);
    const editor = el("textarea.code", { value: json, rows: Math.min(14, json.split("\n").length), spellcheck: false });
    const always = button("Approve always", () => decide({ approved: true, always: true }), ".quiet");
    always.title = `Stop asking about ${call.name} for this reason and these recipients, in this conversation`;
    show(el("div.row",
      button("Approve", () => decide({ approved: true }), ".primary"),
      button("Edit…", () => ask(call, "Arguments, as JSON", editor, el("button.primary", "Approve edited"),
        (text) => ({ approved: true, arguments: JSON.parse(text) }))),
      deny, el("span.grow"), call.canApproveAlways && always));
  }

  async function load() {
    try {
      const call = await api(`inbox/${id}`);
      const { requested_schema: schema, message, ...others } = call.arguments;
      const hasForm = call.kind === "external" && schema?.properties;
      card.ariaLabel = `Call of ${call.name}`;
      card.replaceChildren(...present([
        el("div.row",
          el("span.tag", call.kind === "external" ? "Question" : "Approval"),
          el("h3.code", call.name), el("span.grow"),
          el("span.muted", !call.conversation && `${call.owner} · `, ago(call.heldAt)),
          inInbox && call.conversation && el("a", { href: `#/c/${call.conversation}` }, "Open")),
        el("p.muted", `Needs approval because ${visible(call.reason).replace(/\.$/, "")}.`),
        hasForm && message && el("p", visible(asText(message))),
        call.patch && diff(call.patch),
        call.patch ? fold("call", "Arguments", () => argumentList(call.arguments))
          : argumentList(hasForm ? others : call.arguments),
        call.passages?.length > 0 && evidence(call),
        problem, controls,
      ]));
      if (call.outcome) card.settle(call);
      else choices(call);
    } catch (error) {
      card.replaceChildren(el("p.error", error.message), button("Retry", load));
    }
  }

  load();
  return card;
}

function diff(patch) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".muted" };
  const [heading, ...lines] = patch.replaceAll("\r\n", "\n").replace(/\n$/, "").split("\n").map(visible);
  return el("pre.diff", { tabIndex: 0 },
    el("strong", `${heading}\n`), lines.map((line) => el(`span${kinds[line[0]] ?? ""}`, `${line}\n`)));
}

function evidence({ passages, leftOut, arguments: values }) {
  const sought = JSON.stringify(values).match(/[\w.@:/+-]{4,}/g) ?? [];
  const names = new Set(Object.keys(values));
  // Addresses and numbers are what planted text has to supply.
  const marks = [...new Set(sought)].filter((word) => /[\d@/]|\w\.\w/.test(word) && !names.has(word)).slice(0, 50);
  return el("section.evidence",
    el("h4", "Untrusted text that the model had read"),
    leftOut > 0 && el("p.muted", `${leftOut} earlier passages are left out.`),
    passages.map((passage, n) => {
      const text = visible([passage.text, ...passage.files.map((file) => file.text)].filter(Boolean).join("\n\n"));
      const source = passage.tool ?? passage.sources.join(", ");
      const origin = passage.tool && passage.sources.some((each) => each !== passage.tool) && ` (${passage.sources.join(", ")})`;
      const body = el("pre", { tabIndex: 0 }, highlighted(text, marks));
      const open = n === passages.length - 1 || Boolean(body.querySelector("mark"));
      requestAnimationFrame(() => (body.scrollTop = (body.querySelector("mark")?.offsetTop ?? 0) - 80));
      return el("details", { open },
        el("summary", "From ", el("span.code", source), origin, " ",
          el("span.muted", visible(Object.values(passage.arguments ?? {}).map(asText).join(", ")))),
        fileChips(passage.files), passage.files.filter((file) => file.data).map(download), text && body);
    }));
}

function highlighted(text, words) {
  if (!words.length) return [text];
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[.+]/g, "\\$&")).join("|")})`, "i");
  return text.split(pattern).map((piece, n) => (n % 2 ? el("mark", { title: "Also in the arguments" }, piece) : piece));
}

const download = (file) =>
  el("p", el("a", { href: `data:application/octet-stream;base64,${file.data}`, download: file.name }, `Download ${file.name}`));
