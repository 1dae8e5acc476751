// The open conversation, kept in step with the server's events.

import { callCard } from "./call-card.js";
import { moveDraft, openDraft, setRunning, setUpComposer, showProblem } from "./composer.js";
import { $, announceChange, api, button, el, newId } from "./dom.js";
import { reply, userMessage } from "./messages.js";

// A group that is off the screen is not laid out. Tracking each message so would slow every frame.
const GROUP = 20;

let id, source, state, nodes, calls, cards, partial, isSaved, onUpdate;
let followsEnd = true;

const path = (action) => `conversations/${id}/${action}`;

async function attempt(action) {
  showProblem();
  try {
    await action();
  } catch (error) {
    showProblem(error.message, () => attempt(action));
  }
}

export const fork = (at = null) =>
  attempt(async () => {
    location.hash = `#/c/${(await api(path("fork"), { at })).id}`;
    announceChange();
  });

export const stop = () => state.isRunning && attempt(() => api(path("stop"), {}));

function revise(message, text = null) {
  const request = { id: newId(), revises: message.id, text };
  followsEnd = true;
  return attempt(() => api(path("messages"), request));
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
  for (const name of ["messages", "partial", "queued", "held", "state"]) $(name).replaceChildren();
  $("welcome").hidden = isSaved;
  openDraft(conversation ?? "");
  setRunning(false);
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
  if (update.partial && partial?.messageId === update.partial.id) partial.update(update.partial);
  else {
    partial = update.partial && Object.assign(reply(update.partial, { fork }), { messageId: update.partial.id });
    $("partial").replaceChildren(partial ?? "");
  }
  for (const [callId, node] of calls) {
    if (callId in update.progress) node.showStatus(update.progress[callId] || "Running…", "busy");
    else if (update.pending.some((call) => `${call.callId}/`.startsWith(`${callId}/`))) node.showStatus("Waiting", "held");
    else node.showStatus(update.isRunning ? "Running…" : "Not finished", update.isRunning ? "busy" : "");
  }
  $("queued").replaceChildren(...update.queued.map((text) => el("div.message.user.queued", el("div.bubble", text), el("small.muted", "Queued"))));
  showHeld(update.pending);
  showState(update);
  setRunning(update.isRunning);
  if (before.isRunning !== update.isRunning || before.pending.length !== update.pending.length) announceChange();
  if (update.messages.length || before.isRunning !== update.isRunning) onUpdate();
}

function showMessages({ start, messages, count }) {
  // After a reconnection everything is sent again. What is shown already stays as it is.
  let kept = start;
  while (kept < count && nodes[kept]?.messageId === messages[kept - start].id) kept++;
  const dropped = nodes.splice(kept);
  for (const node of dropped) node.remove();
  const added = messages.slice(kept - start).map((message) => {
    let node = document.createComment("");
    if (message.role === "user") node = userMessage(message, { revise });
    else if (message.role === "toolResult") calls.get(message.callId)?.setResult(message);
    else if (message.role === "assistant") {
      node = partial?.messageId === message.id ? partial : reply(message, { fork });
      node.update(message);
      node.finish();
      calls = new Map(node.calls.map((call) => [call.callId, call]));
    }
    return Object.assign(node, { messageId: message.id, hasFailed: ["error", "aborted"].includes(message.stopReason) });
  });
  const groups = $("messages").children;
  while (groups.length > Math.ceil(nodes.length / GROUP)) groups[groups.length - 1].remove();
  for (const node of added) {
    if (nodes.length % GROUP === 0) $("messages").append(el("div.group"));
    $("messages").lastChild.append(node);
    nodes.push(node);
  }
}

function showHeld(pending) {
  for (const [callId, card] of cards) {
    if (pending.some((call) => call.id === callId)) continue;
    if (card.contains(document.activeElement)) $("text").focus();
    card.remove();
    cards.delete(callId);
  }
  for (const call of pending.filter((each) => !cards.has(each.id))) {
    cards.set(call.id, call.mayDecide ? callCard(call.id) : el("p.notice", el("span.code", call.name), " is waiting for someone else to decide."));
    $("held").append(cards.get(call.id));
  }
}

function showState({ isRunning, wasCutOff, pending, queued }) {
  const canRetry = !pending.length && (nodes.at(-1)?.hasFailed || queued.length > 0);
  const kind = isRunning ? "running" : wasCutOff ? "cut off" : canRetry ? "failed" : "";
  if ($("state").firstChild?.kind === kind) return;
  const retry = (label) => button(label, () => attempt(() => api(path("retry"), {})));
  const node = {
    running: () => el("p.muted.working", "Working…"),
    "cut off": () => el("p.notice", "This run was cut off. Calls that had finished will not run again.", retry("Continue")),
    failed: () => el("p", retry("Retry")),
    "": () => el("span"),
  }[kind]();
  $("state").replaceChildren(Object.assign(node, { kind }));
}

setUpComposer(async (message) => {
  const target = id;
  followsEnd = true;
  await api(path(state.isRunning ? "steer" : "messages"), message);
  if (target === id && !isSaved) {
    moveDraft(id);
    history.replaceState(null, "", `#/c/${id}`);
    dispatchEvent(new Event("hashchange"));
  }
  announceChange();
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
