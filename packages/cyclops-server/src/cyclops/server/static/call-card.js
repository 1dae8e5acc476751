// A call that waits or has waited: what was asked, why it waits, the decision, and how it ended.

import { answerForm } from "./answer-form.js";
import { api } from "./api.js";
import { ago, announceChange, argumentList, asText, button, closesOnEscape, confirmed, el, fold, present, visible } from "./dom.js";
import { diff, evidence } from "./evidence.js";

const FOLLOW_MS = 1500;
const ENDINGS = {
  succeeded: "It ran.",
  failed: "It failed.",
  unknown: "It was cut off, and may or may not have taken effect.",
  "not run": "It did not run.",
};

const isApproved = (call) => call.outcome?.endsWith("approved");

export function outcomeText(call) {
  if (call.outcome === "closed") return "No longer waiting: the conversation has moved on.";
  const decided = `${call.outcome[0].toUpperCase()}${call.outcome.slice(1)}${call.decidedBy ? ` by ${call.decidedBy}` : ""}, ${ago(call.decidedAt)}.`;
  return [
    decided,
    call.denialReason && `Reason: ${visible(call.denialReason)}`,
    isApproved(call) && ENDINGS[call.ending],
    call.withdrawnBy && `${call.withdrawnBy} has withdrawn it for later calls.`,
  ].filter(Boolean).join(" ");
}

function repeatNotice(other) {
  const what = other.outcome ? `was ${other.outcome}${other.decidedBy ? ` by ${other.decidedBy}` : ""}` : "is waiting";
  const where = other.conversation ? el("a", { href: `#/c/${other.conversation}` }, "another conversation") : `another conversation of ${other.owner}`;
  return el("p.notice.repeat", el("span", `A repeat: the same call ${what} in `, where, `, ${ago(other.decidedAt ?? other.heldAt)}. Approving both runs it twice.`));
}

export function callCard(id, { inInbox = false } = {}) {
  const card = el("article.card", { tabIndex: -1 }, el("p.muted", "Loading…"));
  const problem = el("p.error", { role: "alert", hidden: true });
  const controls = el("fieldset.controls"), values = el("div");
  let isEditing = false, isLoading = false, shown, follow;

  function show(...children) {
    problem.hidden = true;
    controls.replaceChildren(...present(children));
  }

  function fail(message) {
    problem.textContent = message;
    problem.hidden = false;
  }

  function settle(call) {
    const hadFocus = card.contains(document.activeElement) || controls.disabled;
    const wasTold = card.classList.contains("settled") && !problem.hidden;
    // Its height stays, so that the cards below do not move.
    card.style.minHeight ||= card.classList.contains("pending") ? `${card.offsetHeight}px` : "0";
    card.className = "card settled";
    shown = call;
    if (call.approvedArguments && call.outcome.startsWith("edited")) values.replaceChildren(argumentList(call.fields));
    const canWithdraw = call.outcome.includes("always") && !call.withdrawnBy;
    const isBad = isApproved(call) && call.ending && call.ending !== "succeeded";
    show(el(`p.outcome${isBad ? ".bad" : ""}`, { role: "status" }, outcomeText(call)), canWithdraw && button("Withdraw “always”…", withdraw));
    problem.hidden = !wasTold;
    if (isEditing) fail("Someone else decided first, so your change was not used.");
    isEditing = false;
    if (hadFocus) card.focus({ preventScroll: true });
    clearTimeout(follow);
    if (isApproved(call) && !call.ending && Date.now() - call.decidedAt < 3_600_000) {
      follow = setTimeout(() => card.isConnected && card.refresh(true), FOLLOW_MS);
    }
  }

  /** Looks whether it has been decided, or has ended. */
  card.refresh = async (again = false) => {
    if (isLoading || controls.disabled || (shown?.outcome && !again)) return;
    isLoading = true;
    try {
      const call = await api(`inbox/${id}`);
      if (call.outcome) settle(call);
    } catch (error) {
      if (error.status === 404) {
        card.className = "card gone";
        show(el("p.outcome", { role: "status" }, "This call is not in your inbox just now."));
      }
    }
    isLoading = false;
  };
  card.isInUse = () => isEditing || !problem.hidden;

  /** `decision` may be JSON text. */
  async function decide(decision) {
    [controls.disabled, isEditing] = [true, false];
    try {
      settle((await api(`inbox/${id}`, decision)).call);
    } catch (error) {
      if (error.reply?.call) settle(error.reply.call);
      else if (error.status === 412) await card.load();
      fail(error.message);
    }
    controls.disabled = false;
    announceChange();
  }

  async function withdraw() {
    const effect = `Later calls of ${shown.name} wait for approval again. A run that is under way in that conversation is stopped.`;
    if (!(await confirmed("Withdraw this approval?", "Withdraw", effect))) return;
    await api(`decisions/${id}/withdraw`, {}).then((reply) => settle(reply.call), (error) => fail(error.message));
  }

  async function approveAlways(call) {
    const covered = call.alwaysCovers.length ? `, if they go only to ${visible(call.alwaysCovers.join(", "))}` : "";
    const effect = `In this conversation, later calls of ${call.name} that wait for the same reason run without being shown${covered}. Any amount or other value may differ. A new address or link is still asked about.`;
    if (await confirmed(`Always approve ${call.name}?`, "Approve always", effect, "You can withdraw this under Decisions.")) {
      decide({ approved: true, always: true, patchDigest: call.patchDigest });
    }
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
    show(closesOnEscape(el("form", { onsubmit }, el("label", label, field), el("div.row", action, button("Cancel", cancel, ".quiet"))), cancel));
    isEditing = true;
    field.focus();
  }

  function choices(call) {
    isEditing = false;
    const deny = button(call.kind === "external" ? "Decline…" : "Deny…", () =>
      ask(call, "Reason, which the model reads (optional)", el("input"), el("button.danger", "Deny"),
        (reason) => ({ approved: false, reason })));
    if (call.kind === "external") return show(answerForm(call, (json) => decide(`{"answer":${json}}`), deny, fail));
    const json = call.argumentsText;
    const editor = el("textarea.code", { value: json, rows: Math.min(14, json.split("\n").length), spellcheck: false });
    // The text is sent as it was typed, because JSON.parse would round a long id.
    const edited = (text) => {
      if (JSON.parse(text)?.constructor !== Object) throw new Error("they must be an object.");
      return `{"approved":true,"arguments":${text}}`;
    };
    show(el("div.row",
      button("Approve", () => decide({ approved: true, patchDigest: call.patchDigest }), ".primary"),
      button("Edit…", () => ask(call, "Arguments, as JSON", editor, el("button.primary", "Approve edited"), edited)),
      deny, el("span.grow"), call.canApproveAlways && button("Approve always…", () => approveAlways(call), ".quiet")));
  }

  card.load = async () => {
    try {
      const call = (shown = await api(`inbox/${id}`));
      const isQuestion = call.kind === "external";
      const message = isQuestion && call.arguments.message;
      const fields = call.fields.filter(({ name }) => !(isQuestion && ["message", "requested_schema"].includes(name)));
      card.ariaLabel = `Call of ${call.name}`;
      values.replaceChildren(...present([
        call.patch && diff(call.patch),
        call.patch ? fold("call", "Arguments", () => argumentList(fields)) : argumentList(fields),
      ]));
      card.replaceChildren(...present([
        el("div.row",
          el("span.tag", isQuestion ? "Question" : "Approval"),
          el("h3.code", call.name), el("span.grow"),
          el("span.muted", !call.conversation && `${call.owner} · `, ago(call.heldAt)),
          inInbox && call.conversation && el("a", { href: `#/c/${call.conversation}` }, "Open")),
        (!isQuestion || call.arguments.server) && el("p.muted", `${isQuestion ? "Asked" : "Needs approval"} because ${visible(call.reason).replace(/\.$/, "")}.`),
        (call.repeats ?? []).slice(0, 3).map(repeatNotice),
        message && el("p", visible(asText(message))),
        values,
        call.passages?.length > 0 && evidence(call),
        problem, controls,
      ]));
      if (call.outcome) return settle(call);
      card.className = "card pending";
      choices(call);
    } catch (error) {
      card.className = "card gone";
      card.replaceChildren(el("p.error", error.message), button("Retry", card.load));
    }
  };

  card.load();
  return card;
}
