// The open conversation, kept in step with the server's events.

import { api } from "./api.js";
import { callCard } from "./call-card.js";
import { moveDraft, openDraft, returnToBox, setMode, setUpComposer, showProblem } from "./composer.js";
import { $, announceChange, button, confirmed, el, newId } from "./dom.js";
import { reply, userMessage } from "./messages.js";

// A group that is off the screen is not laid out. Tracking each message so would slow every frame.
const GROUP = 20;
const SLOW_MS = 15_000;

let id, source, state, nodes, calls, cards, partial, isSaved, onUpdate, waitingSince;
let followsEnd = true, isForking = false;

const path = (action) => `conversations/${id}/${action}`;
const fileAddress = (message) => (n) => `api/${path(`files/${message.id}/${n}`)}`;

/** `action` must name its conversation beforehand, since another may be open when it is retried. */
async function attempt(action) {
  showProblem();
  try {
    await action();
  } catch (error) {
    showProblem(error.message, () => attempt(action));
  }
}

export async function fork(at = null) {
  if (isForking) return;
  const address = path("fork");
  isForking = true;
  await attempt(async () => {
    location.hash = `#/c/${(await api(address, { at })).id}`;
    announceChange();
  });
  isForking = false;
}

export function stop() {
  const [own, address] = [id, path("stop")];
  if (state.isRunning) attempt(async () => returnToBox(own, (await api(address, {})).unread ?? []));
}

async function revise(message, edit = {}) {
  const [address, request] = [path("messages"), { id: newId(), revises: message.id, ...edit }];
  const later = nodes.slice(message.position + 1).filter((node) => node.classList?.contains("user")).length;
  const losses = [
    later > 0 && `Your ${later === 1 ? "later message and its answer are" : `${later} later messages and their answers are`} removed.`,
    state.pending.length > 0 && "The calls that are waiting are denied.",
  ].filter(Boolean);
  if (losses.length && !(await confirmed("Answer from here again?", "Replace them", ...losses, "To keep them, fork the conversation first."))) return;
  followsEnd = true;
  await attempt(() => api(address, request));
}

/** With no id, a new conversation, which gets its address when its first message is sent. */
export function openChat(conversation, listener) {
  onUpdate = listener;
  if (conversation && conversation === id) {
    isSaved = true;
    return connect();
  }
  closeChat();
  [id, isSaved, followsEnd] = [conversation ?? newId(), Boolean(conversation), true];
  [state, nodes, calls, cards, partial] = [{}, [], new Map(), new Map(), null];
  for (const name of ["messages", "queued", "held", "state"]) $(name).replaceChildren();
  $("welcome").hidden = isSaved;
  openDraft(conversation ?? "");
  setMode("idle");
  connect();
}

export function closeChat() {
  disconnect();
  id = null;
}

function disconnect() {
  source?.close();
  source = null;
  $("offline").hidden = true;
}

function connect() {
  if (source || !id || !isSaved || document.hidden) return;
  const own = (source = new EventSource(`api/${path("events")}`));
  own.onmessage = (event) => apply(JSON.parse(event.data));
  own.onerror = () => {
    $("offline").hidden = false;
    // The browser retries by itself, except after a reply with an error status.
    if (own.readyState === EventSource.CLOSED) setTimeout(() => source === own && ((source = null), connect()), 2000);
  };
}

function apply(update) {
  const before = state;
  state = update;
  $("offline").hidden = true;
  $("welcome").hidden = update.count > 0 || update.isRunning;
  showMessages(update);
  showPartial(update.partial);
  for (const [callId, node] of calls) {
    if (callId in update.progress) node.showStatus(update.progress[callId] || "Running…", "busy");
    else if (update.pending.some((call) => `${call.callId}/`.startsWith(`${callId}/`))) node.showStatus("Waiting", "held");
    else node.showStatus(update.isRunning ? "Running…" : "Not finished", update.isRunning ? "busy" : "");
  }
  if (String(before.queuedIds) !== String(update.queuedIds)) $("queued").replaceChildren(...update.queued.map(queuedMessage));
  showHeld(update.pending);
  if (update.partial || update.askedAt !== before.askedAt) waitingSince = !update.partial && update.askedAt && Date.now();
  showState();
  setMode(update.isRunning ? "running" : questionIn(update) ? "asked" : "idle");
  if (before.isRunning !== update.isRunning || before.pending.length !== update.pending.length) announceChange();
  if (update.messages.length || before.isRunning !== update.isRunning) onUpdate();
}

/** Where the next message goes. A reply is written there too, since moving it would end a selection. */
function lastGroup() {
  const groups = $("messages").children;
  if (groups.length <= Math.floor(nodes.length / GROUP)) $("messages").append(el("div.group"));
  return groups[Math.floor(nodes.length / GROUP)];
}

function showPartial(message) {
  if (message && partial?.messageId === message.id) return partial.update(message);
  partial?.remove();
  partial = message && Object.assign(reply(message, { fork, fileAddress }), { messageId: message.id, id: "partial" });
  if (partial) lastGroup().append(partial);
}

function showMessages({ start, messages, count }) {
  // After a reconnection everything is sent again. What is shown already stays as it is.
  let kept = start;
  while (kept < count && nodes[kept]?.messageId === messages[kept - start].id) kept++;
  for (const node of nodes.splice(kept)) node.remove();
  for (const message of messages.slice(kept - start)) {
    let node = document.createComment("");
    if (partial && partial.messageId !== message.id) showPartial(null);
    if (message.role === "user") node = userMessage(message, { revise, fileAddress });
    else if (message.role === "toolResult") calls.get(message.callId)?.setResult(message);
    else if (message.role === "assistant") {
      [node, partial] = [partial ?? reply(message, { fork, fileAddress }), null];
      node.removeAttribute("id");
      node.update(message);
      node.finish();
      calls = new Map(node.calls.map((call) => [call.callId, call]));
    }
    if (!node.isConnected) lastGroup().append(node);
    nodes.push(Object.assign(node, { message, messageId: message.id, hasFailed: ["error", "aborted"].includes(message.stopReason) }));
  }
  const groups = $("messages").children;
  while (groups.length > 0 && !groups[groups.length - 1].hasChildNodes()) groups[groups.length - 1].remove();
}

function queuedMessage(text, n) {
  const address = state.queuedIds[n] && path(`queued/${state.queuedIds[n]}`);
  return el("div.message.user.queued", el("div.bubble", text),
    el("div.row", el("small.muted", "Queued"), address && button("Remove", () => attempt(() => api(address, null, "DELETE")), ".quiet")));
}

function showHeld(pending) {
  const keyOf = (call) => `${call.id} ${call.mayDecide}`;
  for (const [key, card] of cards) {
    if (pending.some((call) => keyOf(call) === key)) continue;
    // A decided card keeps its place while others wait, so that none slides under the pointer.
    const isDecided = !pending.some((call) => key.startsWith(call.id));
    if (card.refresh && isDecided && (pending.length > 0 || state.isRunning || card.isInUse())) {
      card.refresh();
      continue;
    }
    if (card.contains(document.activeElement)) $("text").focus();
    card.remove();
    cards.delete(key);
  }
  for (const call of pending.filter((call) => !cards.has(keyOf(call)))) {
    cards.set(keyOf(call), call.mayDecide ? callCard(call.id) : el("p.notice", el("span.code", call.name), " is waiting for someone else to decide."));
    $("held").append(cards.get(keyOf(call)));
  }
}

const questionIn = ({ pending = [] }) => pending.find((call) => call.mayDecide && call.takesText);

function stateKind({ isRunning, wasCutOff, pending, queued, retries, partial }) {
  if (isRunning && retries > 0 && !partial) return "retrying";
  if (isRunning) return waitingSince && Date.now() - waitingSince > SLOW_MS ? "slow" : "running";
  if (wasCutOff) return "cut off";
  if (pending.length) return "";
  if (nodes.at(-1)?.isEmpty) return "empty";
  return nodes.at(-1)?.hasFailed || queued.length > 0 ? "failed" : "";
}

function showState() {
  if (!id || !state.pending) return;
  const [kind, address] = [stateKind(state), path("retry")];
  if ($("state").firstChild?.kind === kind) return;
  const retry = (label) => button(label, () => attempt(() => api(address, {})));
  const askAgain = () => revise(nodes.findLast((node) => node.message.role === "user").message);
  const node = {
    running: () => el("p.muted.working", "Working…"),
    slow: () => el("p.muted.working", "The assistant is slow to answer. Keep waiting, or stop it and try again."),
    retrying: () => el("p.muted.working", "The assistant did not answer. Trying again…"),
    "cut off": () => el("p.notice", "This run was cut off. Calls that had finished will not run again.", retry("Continue")),
    empty: () => el("p.notice", "The assistant gave no answer.", button("Ask again", askAgain)),
    failed: () => el("p", retry("Retry")),
    "": () => el("span"),
  }[kind]();
  $("state").replaceChildren(Object.assign(node, { kind }));
}
setInterval(showState, 1000);

setUpComposer(() => {
  const [target, question, address] = [id, questionIn(state), path(state.isRunning ? "steer" : "messages")];
  return async (message) => {
    followsEnd = true;
    if (question && !message.files.length) await api(`inbox/${question.id}`, { answer: message.text });
    else await api(address, message);
    if (target === id && !isSaved) {
      moveDraft(id);
      history.replaceState(null, "", `#/c/${id}`);
      dispatchEvent(new Event("hashchange"));
    }
    announceChange();
  };
});

const scroller = $("scroller");
const toEnd = () => (scroller.scrollTop = scroller.scrollHeight);
let lastTop = 0;
scroller.onscroll = () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  if (isAtEnd || scroller.scrollTop < lastTop) followsEnd = isAtEnd;
  lastTop = scroller.scrollTop;
  $("to-end").hidden = followsEnd;
};
// A fold that the reader opens must not scroll away from under them.
scroller.addEventListener("click", (event) => event.target.closest("summary") && !state.isRunning && (followsEnd = false));
new ResizeObserver(() => followsEnd && toEnd()).observe($("content"));
$("to-end").onclick = () => ((followsEnd = true), toEnd());
$("stop").onclick = stop;
// A browser keeps only six connections to a server, so a tab in the background gives up its own.
document.addEventListener("visibilitychange", () => (document.hidden ? disconnect() : connect()));
