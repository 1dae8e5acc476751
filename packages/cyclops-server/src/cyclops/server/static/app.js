// Addresses, the sidebar and the keyboard.

import { api, signIn } from "./api.js";
import { closeChat, fork, openChat, stop } from "./chat.js";
import { showProblem } from "./composer.js";
import { showDecisions } from "./decisions.js";
import { $, announceChange, closesOnEscape, confirmed, el } from "./dom.js";
import { refreshInbox, resetInbox } from "./inbox.js";
import { showTimeline } from "./timeline.js";

const REFRESH_MS = 4000;
const TITLES = { inbox: "Inbox", decisions: "Decisions" };
const titles = new Map(); // By id, so that the open conversation keeps its title during a search.
let place, conversations = [], pages = 1, badge = "", listed = "", latest = 0, typing;

function route() {
  const [, id, timeline] = location.hash.match(/^#\/c\/([\w.:@+=~-]+)(\/timeline)?$/) ?? [];
  const named = Object.keys(TITLES).find((view) => location.hash === `#/${view}`);
  place = { id, view: named ?? (timeline ? "timeline" : "chat") };
  for (const view of ["chat", "timeline", "inbox", "decisions"]) $(view).hidden = view !== place.view;
  $("renaming").hidden = true;
  $("actions").hidden = !id;
  $("show-timeline").ariaPressed = place.view === "timeline";
  showMenu(false);
  if (named) {
    closeChat();
    if (named === "inbox") resetInbox();
    else showDecisions();
    $("title").focus();
  } else openChat(id, () => place.view === "timeline" && showTimeline(id));
  if (place.view === "timeline") showTimeline(id);
  if (place.view === "chat" && matchMedia("(pointer: fine)").matches) $("text").focus();
  render();
  refresh();
}

async function refresh() {
  const own = ++latest;
  try {
    const waiting = await refreshInbox();
    const query = `q=${encodeURIComponent($("search").value)}`;
    let page = await api(`conversations?${query}`);
    const all = page.conversations;
    for (let n = 1; n < pages && page.next; n++) {
      page = await api(`conversations?${query}&after=${encodeURIComponent(page.next)}`);
      all.push(...page.conversations);
    }
    if (own !== latest) return;
    [conversations, badge] = [all, waiting];
    $("older").hidden = !page.next;
    for (const { id, title } of all) titles.set(id, title);
    $("offline").hidden = true;
    render();
  } catch (error) {
    $("offline").textContent = error.message;
    $("offline").hidden = false;
  }
}

function render() {
  const title = TITLES[place.view] ?? titles.get(place.id) ?? (place.id ? "Conversation" : "New conversation");
  $("title").textContent = title;
  document.title = `${badge && `(${badge}) `}${title} · Cyclops`;
  Object.assign($("badge"), { textContent: badge, hidden: !badge });
  $("menu").classList.toggle("marked", Boolean(badge));
  for (const view of Object.keys(TITLES)) $(`to-${view}`).ariaCurrent = place.view === view ? "page" : null;
  // Built again only when it has changed, and the keyboard keeps its place.
  const listing = JSON.stringify([conversations, place.id, $("search").value, new Date().getDate()]);
  if (listing === listed) return;
  listed = listing;
  const focused = $("conversations").contains(document.activeElement) && document.activeElement.hash;
  $("no-match").hidden = conversations.length > 0 || !$("search").value;
  $("conversations").replaceChildren(...conversations.map((conversation, n) =>
    el("li", (!n || dayOf(conversations[n - 1]) !== dayOf(conversation)) && el("h2", dayOf(conversation)),
      el("a.place", { href: `#/c/${conversation.id}`, title: `${conversation.title}\n${new Date(conversation.updatedAt).toLocaleString()}`, ariaCurrent: conversation.id === place.id ? "page" : null },
        el("span.grow", conversation.title), conversation.waiting > 0 && el("span.dot", { role: "img", ariaLabel: "has a pending call" })))));
  [...$("conversations").querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
}

function dayOf({ updatedAt }) {
  const midnight = (time) => new Date(time).setHours(0, 0, 0, 0);
  const days = Math.round((midnight(Date.now()) - midnight(updatedAt)) / 86_400_000);
  return ["Today", "Yesterday"][Math.max(0, days)] ?? new Date(updatedAt).toLocaleDateString(undefined, { dateStyle: "medium" });
}

function showMenu(isOpen) {
  document.body.classList.toggle("menu-open", isOpen);
  $("menu").ariaExpanded = isOpen;
  if (isOpen) $("new").focus();
}

$("menu").onclick = () => showMenu(true);
$("shade").onclick = () => showMenu(false);
$("sidebar").addEventListener("click", (event) => event.target.closest("a") && showMenu(false));
$("skip").onclick = () => $(place.view === "chat" ? "text" : "title").focus();
$("older").onclick = () => (pages++, refresh());
$("fork").onclick = () => fork();
$("show-timeline").onclick = () => (location.hash = `#/c/${place.id}${place.view === "chat" ? "/timeline" : ""}`);
$("search").oninput = () => (clearTimeout(typing), (pages = 1), (typing = setTimeout(refresh, 200)));
$("rename").onclick = () => {
  $("renaming").hidden = false;
  Object.assign($("name"), { value: titles.get(place.id) ?? "" }).select();
};
closesOnEscape($("renaming"), () => (($("renaming").hidden = true), $("rename").focus()));
$("renaming").onsubmit = async (event) => {
  event.preventDefault();
  await api(`conversations/${place.id}/title`, { title: $("name").value }).catch((error) => showProblem(error.message));
  $("renaming").hidden = true;
  $("rename").focus();
  refresh();
};
$("delete").onclick = async () => {
  const effect = "Its messages and pending calls are erased for good. The record of calls that were approved or denied stays.";
  if (!(await confirmed("Delete this conversation?", "Delete for good", effect))) return;
  try {
    await api(`conversations/${place.id}`, null, "DELETE");
    location.hash = "#/";
  } catch (error) {
    showProblem(error.message);
  }
};

addEventListener("keydown", (event) => {
  // On a Mac, Option with a letter types an accent, which must keep working in a text box.
  const isTyping = navigator.platform.startsWith("Mac") && event.target.matches("textarea, input");
  const target = event.altKey && !event.ctrlKey && !isTyping && { KeyN: "#/", KeyI: "#/inbox" }[event.code];
  if (target) {
    event.preventDefault();
    location.hash = target;
  } else if (event.key === "Escape" && !$("confirm").open && !event.isComposing) {
    if (document.body.classList.contains("menu-open")) showMenu(false), $("menu").focus();
    else if (place.view === "chat") stop();
  }
});
// The second click of a double click may land on a button that has only just come under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

const user = await signIn();
$("user").textContent = user === "local" ? "" : `Signed in as ${user}`;
document.body.inert = false;
addEventListener("hashchange", route);
addEventListener("changed", refresh);
addEventListener("focus", announceChange);
setInterval(refresh, REFRESH_MS);
route();
