// The calls that wait for this user, across conversations.

import { api } from "./api.js";
import { callCard } from "./call-card.js";
import { $ } from "./dom.js";

const CARDS_A_STEP = 10; // Each card reads its conversation, so they are loaded a few at a time.
const MOST_COUNTED = 50;
const RECHECK_MS = 120_000; // What a user may decide can change, so no page counts as empty for longer.
const cards = new Map();
let wanted = CARDS_A_STEP;
let emptyRanges = []; // Of cursors, in which other people's calls wait but none of this user's.

export function resetInbox() {
  cards.clear();
  wanted = CARDS_A_STEP;
  emptyRanges = [];
  $("pending").replaceChildren();
}

/** At least `count` calls, if there are that many. Pages that were empty a moment ago are skipped. */
async function readCalls(count) {
  emptyRanges = emptyRanges.filter(({ readAt }) => Date.now() - readAt < RECHECK_MS);
  const pending = [];
  let next = "0";
  while (next && pending.length < count) {
    const from = Number(next);
    const skipped = emptyRanges.find((range) => range.from <= from && from < range.to);
    const page = skipped ? { pending: [], next: String(skipped.to) } : await api(from ? `inbox?after=${next}` : "inbox");
    if (!skipped && !page.pending.length && page.next) emptyRanges.push({ from, to: Number(page.next), readAt: Date.now() });
    pending.push(...page.pending);
    next = page.next;
  }
  return { pending, next };
}

/** Returns the badge's text. */
export async function refreshInbox() {
  const { pending, next } = await readCalls(Math.max(wanted, MOST_COUNTED));
  const badge = pending.length ? `${pending.length}${next ? "+" : ""}` : "";
  if ($("inbox").hidden) return badge;
  for (const call of pending.slice(0, wanted).filter(({ id }) => !cards.has(id))) {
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
