// The calls that wait for this user, across conversations.

import { api } from "./api.js";
import { callCard } from "./call-card.js";
import { $ } from "./dom.js";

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
  let { pending, next } = await api("inbox");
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
    if (!pending.some((call) => call.id === id)) card.refresh();
    else if (card.classList.contains("gone")) card.load();
  }
  $("inbox-empty").hidden = cards.size > 0;
  $("more-calls").hidden = !next && pending.length <= wanted;
  return badge;
}

$("more-calls").onclick = () => {
  wanted += CARDS_A_STEP;
  dispatchEvent(new Event("changed"));
};
