// The calls that wait for this user, across conversations.

import { callCard, outcomeText } from "./call-card.js";
import { $, api, el } from "./dom.js";

const CARDS_A_STEP = 10; // Each card reads its conversation, so they are loaded a few at a time.
const cards = new Map();
let wanted = CARDS_A_STEP;

export function resetInbox() {
  cards.clear();
  wanted = CARDS_A_STEP;
  $("pending").replaceChildren();
}

/** Returns the badge's text. */
export async function refreshInbox() {
  let { pending, decided, next } = await api("inbox");
  const badge = pending.length ? `${pending.length}${next ? "+" : ""}` : "";
  if ($("inbox").hidden) return badge;
  while (next && pending.length < wanted) {
    const page = await api(`inbox?after=${next}`);
    [pending, next] = [[...pending, ...page.pending], page.next];
  }
  for (const call of pending.slice(0, wanted).filter((each) => !cards.has(each.id))) {
    cards.set(call.id, callCard(call.id, { inInbox: true }));
    $("pending").append(cards.get(call.id));
  }
  // A decided card keeps its place, so that the next one's Approve never slides under the pointer.
  for (const [id, card] of cards) {
    if (card.classList.contains("settled") || pending.some((call) => call.id === id)) continue;
    api(`inbox/${id}`).then((call) => call.outcome && card.settle(call), (error) => error.status === 404 && card.settle());
  }
  const others = decided.filter((call) => !cards.has(call.id));
  $("decided").replaceChildren(...others.map((call) =>
    el("li", el("span.code", call.name), el("span.muted.grow", `for ${call.owner}`), el("span.muted", outcomeText(call)))));
  $("decided-title").hidden = !others.length;
  $("inbox-empty").hidden = cards.size > 0;
  $("more-calls").hidden = !next && pending.length <= wanted;
  return badge;
}

$("more-calls").onclick = () => {
  wanted += CARDS_A_STEP;
  dispatchEvent(new Event("changed"));
};
